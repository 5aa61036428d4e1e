// Removes a release in a safe order, and finds what other removals left or what holds them up.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "agent/operations/teardown/backend.h"
#include "belay/v1/action.pb.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

// With a checkpoint, it resumes after a crash.
std::unique_ptr<Action> MakeDelete(Context& context, const Caller& caller, ReleaseKey key,
                                   const v1::DeleteSpec& spec, teardown::BackendFactory make_backend,
                                   const json& checkpoint = nullptr);

// What an ordinary uninstall left, and `belay delete` would remove. Empty while the release is installed.
absl::StatusOr<std::vector<ObjectRef>> FindLeftovers(Context& context, const Caller& caller,
                                                     const ReleaseKey& key);

v1::Finding FindingOf(const std::string& check, v1::Finding::Severity severity, const std::string& message);
// What keeps a namespace or a release from going. An empty `ns` or `release_name` stands for all.
absl::StatusOr<std::vector<v1::Finding>> FindBlockers(Context& context, const Caller& caller,
                                                      const std::string& ns, const std::string& release_name);

}  // namespace belay::operations
