// Sveltos's addon controller.
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {

Steps ReconcileSveltos(World& world) {
  Engine& sveltos = world.engine;
  Client& helm = world.controller;
  if (sveltos.paused) co_return;
  if (!sveltos.wanted || sveltos.mistaken) {
    co_yield HelmUninstall(world, helm, sveltos.flags);
    sveltos.mistaken = sveltos.applied = false;
    co_return;
  }
  if (sveltos.applied) co_return;

  const Secret* last = world.cluster.Last();
  if (last == nullptr || (!IsPending(last->status) && last->status != HelmStatus::kUninstalling)) {
    co_yield HelmDeploy(world, helm, sveltos.chart, sveltos.flags);
  } else if (sveltos.kind == EngineKind::kOldSveltos) {
    co_yield HelmUninstall(world, helm, sveltos.flags);
    helm.ok = false;
  } else {
    DeleteRecord(world, helm, last->revision);
    helm.ok = false;
  }
  ReportDeploy(world);
}

}  // namespace belay::simulation
