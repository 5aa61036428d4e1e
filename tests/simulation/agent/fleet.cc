// Fleet's agent. Version 0.14 embeds Helm 3, and later ones Helm 4.
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {

Steps ReconcileFleet(World& world) {
  Engine& fleet = world.engine;
  Client& helm = world.controller;
  const Cluster& cluster = world.cluster;
  const bool old = fleet.kind == EngineKind::kOldFleet;
  // Its sweep uninstalls even while the deployment is paused.
  if (!fleet.wanted || fleet.mistaken) {
    co_yield HelmUninstall(world, helm, fleet.flags);
    fleet.mistaken = false;
    co_return;
  }
  // It checks only that the revision it applied exists, whatever its status.
  if (fleet.paused || (fleet.applied && cluster.Find(fleet.revision) != nullptr)) co_return;

  helm.ok = true;
  Secret last = cluster.Last() == nullptr ? Secret() : *cluster.Last();
  if (last.status == HelmStatus::kUninstalling || (old && last.status == HelmStatus::kPendingInstall)) {
    co_yield HelmUninstall(world, helm, fleet.flags);
  } else if (!old && IsPending(last.status) && cluster.Find(last.revision - 1) != nullptr) {
    co_yield HelmRollback(world, helm, last.revision - 1, fleet.flags);
  } else if (!old && IsPending(last.status)) {
    last.status = HelmStatus::kFailed;
    UpdateRecord(world, helm, last);
  }
  if (helm.ok) {
    co_yield (old && cluster.Deployed() == nullptr ? HelmInstall : HelmDeploy)(world, helm, fleet.chart,
                                                                               fleet.flags);
  }
  ReportDeploy(world);
}

}  // namespace belay::simulation
