// k3s's helm-controller, and the script that its Job runs until that succeeds.
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {

void PublishK3s(World& world) {
  const Engine& k3s = world.engine;
  if (k3s.source_gone) return world.store.Remove(Kind::kHelmChart, kKey.name);
  std::string metadata = k3s.paused ? R"(,"annotations":{"helmcharts.helm.cattle.io/unmanaged":""})" : "";
  if (!k3s.wanted) metadata += R"(,"deletionTimestamp":"2001-01-01T00:00:00Z")";
  world.store.Put(Kind::kHelmChart, {.ns = "k3s",
                                     .name = kKey.name,
                                     .metadata = std::move(metadata),
                                     .body = R"(,"spec":{"targetNamespace":"prod"})"});
}

void ReconcileK3s(World& world) {
  using enum HelmStatus;
  Engine& k3s = world.engine;
  Client& helm = world.controller;
  const HelmFlags flags{.max_history = k3s.flags.max_history};
  if (k3s.paused || k3s.source_gone) return;
  if (!k3s.wanted) {
    HelmUninstall(world, helm, flags);
    k3s.source_gone = !k3s.wanted;
    return PublishEngine(world);
  }
  if (k3s.applied && !std::exchange(k3s.mistaken, false)) return;

  Secret last = world.cluster.Last() == nullptr ? Secret() : *world.cluster.Last();
  const HelmStatus found = last.status;
  const bool interrupted = IsPending(found) || found == kSuperseded || found == kUninstalling;
  if (interrupted) {
    last.status = kFailed;
    last.description = "status forced by helm-set-status";
    UpdateRecord(world, helm, last).IgnoreError();
    world.Step(helm);
  }
  if (found == kDeployed || found == kPendingUpgrade || found == kSuperseded)
    return ReportDeploy(world, HelmUpgrade(world, helm, k3s.chart, flags));
  if (interrupted || found == kFailed) HelmUninstall(world, helm, flags);
  // The name of a failed release is taken.
  const Secret* left = world.cluster.Last();
  ReportDeploy(
      world, (left == nullptr || left->status == kUninstalled) && HelmInstall(world, helm, k3s.chart, flags));
}

}  // namespace belay::simulation
