// The actions on releases that have no Helm records. Each refers to its context, caller and request.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

// Asks the engine about a name that belay does not know yet.
bool IsTracked(Context& context, const ReleaseKey& key);

// For a process that follows nothing: reads the tracked releases of `ns`, or all when it is empty.
void RefreshAllTracked(Context& context, const std::string& ns);

absl::StatusOr<std::unique_ptr<Action>> MakeTrackedAction(Context& context, const Caller& caller,
                                                          const ReleaseKey& key,
                                                          const v1::PlanRequest& request);

// With a checkpoint, it resumes after a crash.
std::unique_ptr<Action> MakeTrackedDelete(Context& context, const Caller& caller, const ReleaseKey& key,
                                          const v1::DeleteSpec& spec,
                                          const nlohmann::json& checkpoint = nullptr);

// These two check the caller's rights themselves; see DeleteSpec.from_hook and RenderSpec.
absl::StatusOr<std::unique_ptr<Action>> MakeHookDelete(Context& context, const Caller& caller,
                                                       const ReleaseKey& key, const v1::DeleteSpec& spec);
absl::StatusOr<std::unique_ptr<Action>> MakeRenderCheck(Context& context, const Caller& caller,
                                                        const ReleaseKey& key, const v1::RenderSpec& spec);

}  // namespace belay::operations
