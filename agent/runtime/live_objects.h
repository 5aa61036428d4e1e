// Reads what a verdict on deleting an object needs from the cluster.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "agent/core/admit.h"
#include "agent/kube/client.h"
#include "agent/kube/discovery.h"

namespace belay::runtime {

// belay sets it on a hook's Job before stopping it, since stopping removes the Pods that would tell.
inline constexpr const char* kHookStartedAnnotation = "belay.dev/hook-started";

// In every namespace. Empty when they cannot be counted.
std::optional<int> CountInstances(const kube::Client& client, kube::DiscoveryCache& discovery,
                                  const std::string& crd_name);

// Empty when the object does not exist.
absl::StatusOr<std::optional<core::ObjectRequest>> ReadForDelete(const kube::Client& client,
                                                                 kube::DiscoveryCache& discovery,
                                                                 const ObjectRef& ref);

}  // namespace belay::runtime
