// Where the engines are.
#pragma once

#include "agent/model/common.h"

namespace belay::adapters {

struct Options {
  // A record names its agent's namespace too, but a tenant can write one, so only these are believed.
  std::vector<std::string> fleet_namespaces = {"cattle-fleet-system", "cattle-fleet-local-system"};
  std::string sveltos_cluster;              // TYPE/NAMESPACE/NAME. Empty when Sveltos is not to be read.
  std::string sveltos_kubeconfig;           // Of the management cluster, when that is not the agent's own.
  std::string argocd_namespace = "argocd";  // Where Argo CD itself runs.
  std::string argocd_kubeconfig;            // Of the hub, when Argo CD runs in another cluster.
  // The names and URLs by which Applications name the guarded cluster. Empty stands for Argo CD's own.
  std::vector<std::string> argocd_clusters;
};

}  // namespace belay::adapters
