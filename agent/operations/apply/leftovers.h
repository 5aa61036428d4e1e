// What a release's other revisions may have left in the cluster. Helm looks at one manifest, and so misses
// it.
#pragma once

#include <absl/status/statusor.h>

#include "agent/operations/apply/content.h"

namespace belay::operations {

struct Earlier {
  struct Listed {
    ManifestObject object;
    int revision = 0;  // The last to list it, or 0 if only the ledger remembers it.
  };

  std::map<ObjectRef, Listed> objects;  // Those that neither the base nor the target has.
  // The target's objects as the failed revisions and the last good one have them, where that differs.
  std::map<ObjectRef, std::vector<json>> versions;
};

// From the journal's copies of the base's install, and from the ledger.
absl::StatusOr<Earlier> ReadEarlier(const Context& context, const Release& release, const Content& base,
                                    const Content& next);

// Adds to `plan` those of `earlier.objects` that exist with the release's marks, and returns the ones to
// remove. Whatever may be data is kept, with or without a permit.
std::vector<Sighting> PlanLeftovers(const Context& context, const Caller& caller, const Release& release,
                                    const Earlier& earlier, v1::Plan& plan);

// Leaves an object that was replaced, marked keep or taken by another release since the plan.
absl::Status RemoveLeftover(const Context& context, const Caller& caller, const ReleaseKey& key,
                            const Sighting& leftover);

}  // namespace belay::operations
