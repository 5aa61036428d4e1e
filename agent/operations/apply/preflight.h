// What a new revision would do to the cluster, found by reading alone.
#pragma once

#include <absl/status/statusor.h>

#include "agent/operations/apply/content.h"
#include "agent/operations/apply/converge.h"
#include "agent/operations/apply/helm_program.h"
#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

// Reads the release and the cluster's kinds afresh, and checks that the caller may write its records.
absl::StatusOr<ReleaseSnapshot> Survey(Context& context, const Caller& caller, const ReleaseKey& key);

// Those of `objects` that are known not to exist.
std::vector<ObjectRef> FindMissing(const Context& context, const Caller& caller,
                                   const std::vector<ManifestObject>& objects);

// What the request allows the revision to take.
struct Takes {
  bool fields = false;   // --force-conflicts
  bool objects = false;  // --take-ownership
};

// Adds to `plan` the changes from what is live to `next`, whose status is the pending one that Helm would
// store. Helm starts from `base`, which is null for an install. The plan is refused if data would go, another
// release's object would be taken, a field conflicts or the record is too large. `snapshot` has the release
// as Helm will find it.
absl::StatusOr<Convergence> Preflight(Context& context, const Caller& caller, const ReleaseSnapshot& snapshot,
                                      const Revision* base, const Content& next, Takes takes, v1::Plan& plan);

// "chart-1.2.3"
std::string ChartOf(const Record& record);
// Names the hooks of pre-`event` and post-`event`, or is empty.
std::string DescribeHooks(const Record& record, const std::string& event);

}  // namespace belay::operations
