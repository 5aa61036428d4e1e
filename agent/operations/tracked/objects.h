// Reads the live objects of a tracked release. For this folder only.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "agent/model/teardown.h"
#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "agent/runtime/tracker.h"

namespace belay::operations {

// Of a part that no longer exists. No object has it.
inline constexpr const char* kGoneUid = "gone";

// Adds to `plan` the data objects that the engine would prune if `next` were all that it listed, and a
// refusal unless someone has permitted that.
absl::Status CheckDrops(Context& context, const ReleaseSnapshot& snapshot, const std::vector<ObjectRef>& next,
                        v1::Plan& plan);

// The parts are the listed objects that bear the release's marks, each by UID. Without `with_crds` it leaves
// CRDs out, which no mark ties to it. What needs confirming in the engine is kept unless `confirmed`.
absl::StatusOr<teardown::Composition> ComposeTracked(Context& context, const Caller& caller,
                                                     const Release& release, bool with_crds, bool confirmed);

// What the engine is still waiting for before it deletes, other than belay's own hook. Empty when nothing.
absl::StatusOr<std::string> AwaitedByEngine(Context& context, const Release& release);

}  // namespace belay::operations
