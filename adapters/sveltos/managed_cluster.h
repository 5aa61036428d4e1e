// Reaches a managed cluster as Sveltos does: with the kubeconfig in its Secret in the management cluster.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <string>

#include "adapters/sveltos/objects.h"
#include "agent/kube/client.h"

namespace belay::adapters::sveltos {

// The client takes up new credentials as the Secret changes. When the kubeconfig comes from another Secret,
// or names another server or authority, `on_moved` is called with the reason instead.
absl::StatusOr<kube::Client> ConnectToManaged(const kube::Client& management, const ClusterId& id,
                                              std::function<void(const std::string&)> on_moved);

}  // namespace belay::adapters::sveltos
