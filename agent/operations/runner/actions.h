// Chooses the action for a request.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

// Checks the release's name and the caller's right to read it. The action refers to all three arguments.
absl::StatusOr<std::unique_ptr<Action>> MakeAction(Context& context, const Caller& caller,
                                                   const v1::PlanRequest& request);

// What finishes or safely closes an operation that was running when the agent stopped; null when nothing
// needs doing. `request` is the Ticket's, and `checkpoint` is null if the action made none.
std::unique_ptr<Action> MakeSequel(Context& context, const Caller& caller, const v1::PlanRequest& request,
                                   const nlohmann::json& checkpoint);

}  // namespace belay::operations
