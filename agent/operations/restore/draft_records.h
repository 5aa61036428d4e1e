// Which revision a restore deploys, and which of Helm's records it writes.
#pragma once

#include "agent/operations/restore/draft.h"

namespace belay::operations::restore {

// Fills in `draft` from `target` on. Returns the objects of the revision that the restore replaces, if any.
absl::StatusOr<Objects> DraftRecords(const Context& context, const Release& release, const core::Loss& loss,
                                     Draft& draft);

}  // namespace belay::operations::restore
