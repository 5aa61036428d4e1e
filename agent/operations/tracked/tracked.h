// The actions on releases that have no Helm records. Each refers to its context, caller and request.
#pragma once

#include <absl/status/statusor.h>

#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "agent/operations/teardown/backend.h"
#include "agent/runtime/tracker.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

absl::StatusOr<std::unique_ptr<Action>> MakeTrackedAction(Context& context, const Caller& caller,
                                                          const ReleaseKey& key,
                                                          const v1::PlanRequest& request);

// The let-go of a release whose Tracker has a SetAsidePatch.
std::unique_ptr<Action> MakeSetAside(Context& context, const Caller& caller, const ReleaseKey& key,
                                     const v1::LetGoSpec& spec);

std::unique_ptr<teardown::TeardownBackend> MakeTrackedBackend(const teardown::Deletion& deletion);

// These two stand in for the right to read Secrets; see DeleteSpec.from_hook and RenderSpec.
absl::Status RequireOwnAccount(Context& context, const Caller& caller, const ReleaseKey& key);
absl::StatusOr<std::unique_ptr<Action>> MakeRenderCheck(Context& context, const Caller& caller,
                                                        const ReleaseKey& key, const v1::RenderSpec& spec);

}  // namespace belay::operations
