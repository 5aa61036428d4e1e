#include "adapters/adapters.h"

#include "adapters/argocd/adapter.h"
#include "adapters/fleet/adapter.h"
#include "adapters/flux/adapter.h"
#include "adapters/k3s/adapter.h"
#include "adapters/sveltos/adapter.h"
#include "agent/base/status.h"

namespace belay::adapters {

absl::StatusOr<kube::Client> ConnectToGuarded(const kube::Client& home, const Options& options,
                                              std::function<void(const std::string&)> on_moved) {
  if (options.sveltos_cluster.empty() || !options.sveltos_kubeconfig.empty()) return home;
  BELAY_ASSIGN_OR_RETURN(const sveltos::ClusterId id, sveltos::ParseClusterId(options.sveltos_cluster));
  return sveltos::ConnectToManaged(home, id, std::move(on_moved));
}

absl::StatusOr<Adapters> MakeAdapters(const kube::Client& guarded, const kube::Client& home,
                                      const Options& options) {
  Adapters adapters;
  for (const std::string& ns : std::set(options.fleet_namespaces.begin(), options.fleet_namespaces.end())) {
    adapters.push_back(fleet::MakeAdapter(guarded, ns));
  }
  if (!options.sveltos_cluster.empty()) {
    BELAY_ASSIGN_OR_RETURN(const sveltos::ClusterId id, sveltos::ParseClusterId(options.sveltos_cluster));
    kube::Client management = home;
    if (!options.sveltos_kubeconfig.empty()) {
      BELAY_ASSIGN_OR_RETURN(kube::Config config,
                             kube::LoadConfig({.kubeconfig = options.sveltos_kubeconfig}));
      management = kube::Client(std::move(config));
    }
    for (auto& adapter : sveltos::MakeAdapters(management, guarded, id))
      adapters.push_back(std::move(adapter));
  }
  adapters.push_back(flux::MakeAdapter(guarded));
  adapters.push_back(k3s::MakeAdapter(guarded));
  BELAY_ASSIGN_OR_RETURN(adapters.emplace_back(), argocd::MakeAdapter(guarded, options));
  return adapters;
}

}  // namespace belay::adapters
