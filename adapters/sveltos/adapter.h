// What belay reads from Sveltos's management cluster for one managed cluster.
#pragma once

#include "adapters/sveltos/objects.h"
#include "agent/kube/client.h"
#include "agent/runtime/adapter.h"

namespace belay::adapters::sveltos {

// One for its Helm releases, and one for the objects that it deploys itself.
std::vector<std::unique_ptr<runtime::Adapter>> MakeAdapters(const kube::Client& management,
                                                            const kube::Client& guarded, ClusterId id);

// Reaches a managed cluster as Sveltos does: with the kubeconfig in its Secret in the management cluster.
// The client takes up new credentials as the Secret changes. When the kubeconfig comes from another Secret,
// or names another server or authority, `on_moved` is called with the reason instead.
absl::StatusOr<kube::Client> ConnectToManaged(const kube::Client& management, const ClusterId& id,
                                              std::function<void(const std::string&)> on_moved);

}  // namespace belay::adapters::sveltos
