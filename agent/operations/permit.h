// Gives a person's consent to the guard.
#pragma once

#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

std::unique_ptr<Action> MakePermit(Context& context, const Caller& caller, ReleaseKey key,
                                   const v1::PermitSpec& spec);

// Creates the DeletePermit as the caller, and returns once the guard honours it. With no agent it writes the
// admission policy's parameter too. Returns it as created: with no name on a cluster that has never had
// belay.
absl::StatusOr<Permit> Grant(Context& context, const Caller& caller, Permit permit);

}  // namespace belay::operations
