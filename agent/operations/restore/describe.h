// Compares a restore's draft with the cluster, and puts what would change into words.
#pragma once

#include "agent/operations/restore/obstacles.h"

namespace belay::operations::restore {

// Drops from `draft` what is no part of the loss. The plan has no steps when nothing would change, and is
// refused when the caller lacks a right or something else is in the way for good.
absl::Status Describe(Context& context, const Caller& caller, Draft& draft, const Obstacles& obstacles,
                      v1::Plan& plan);

}  // namespace belay::operations::restore
