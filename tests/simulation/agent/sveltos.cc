// Sveltos's addon controller.
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/encoding.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {

void PublishSveltos(World& world) {
  const Engine& sveltos = world.engine;
  Store& store = world.store;
  store.Put(Kind::kSveltosCluster, {.ns = "mgmt",
                                    .name = "edge",
                                    .metadata = R"(,"labels":{"env":"prod"})",
                                    .body = sveltos.paused ? R"(,"spec":{"paused":true})" : ""});
  store.Put(Kind::kClusterProfile,
            {.name = "shop",
             .body = fmt::format(
                 R"(,"spec":{{"clusterSelector":{{"matchLabels":{{"env":"prod"}}}},"helmCharts":[{}]}})",
                 sveltos.wanted ? R"({"releaseNamespace":"prod","releaseName":"shop"})" : "")});
  std::string status = sveltos.applied ? R"("Provisioned")" : R"("Provisioning")";
  if (sveltos.reinstalls && sveltos.uninstall_failed) {
    status = R"("Removing")";
  } else if (sveltos.failing) {
    status = fmt::format(R"("Failed","consecutiveFailures":1,"hash":"a","lastAppliedTime":"{}")",
                         Stamp(sveltos.failed));
  }
  store.Put(
      Kind::kClusterSummary,
      {.ns = "mgmt",
       .name = "shop-edge",
       .metadata =
           std::string(R"(,"uid":"summary","ownerReferences":[{"kind":"ClusterProfile","name":"shop"}])") +
           (sveltos.reinstalls ? R"(,"deletionTimestamp":"2001-01-01T00:00:00Z")" : ""),
       .body =
           R"(,"spec":{"clusterProfileSpec":{}},"status":{"helmReleaseSummaries":[{"releaseNamespace":"prod",)"
           R"("releaseName":"shop","status":"Managing"}],"featureSummaries":[{"featureID":"Helm","status":)" +
           status + "}]}",
       .selector = "projectsveltos.io/cluster-name=edge"});
}

void ReconcileSveltos(World& world) {
  Engine& sveltos = world.engine;
  Client& helm = world.controller;
  if (sveltos.paused) return;
  if (sveltos.reinstalls) {
    sveltos.reinstalls = sveltos.uninstall_failed =
        world.cluster.LastFound() != nullptr && !HelmUninstall(world, helm, sveltos.flags);
    sveltos.applied = false;
    return PublishEngine(world);
  }
  if (!sveltos.wanted || sveltos.mistaken) {
    HelmUninstall(world, helm, sveltos.flags);
    sveltos.mistaken = sveltos.applied = false;
    return PublishEngine(world);
  }
  if (sveltos.applied) return;

  const Secret* last = world.cluster.LastFound();
  if (last == nullptr || (!IsPending(last->status) && last->status != HelmStatus::kUninstalling))
    return ReportDeploy(world, HelmDeploy(world, helm, sveltos.chart, sveltos.flags));
  if (sveltos.kind == EngineKind::kOldSveltos) {
    HelmUninstall(world, helm, sveltos.flags);
  } else {
    DeleteRecord(world, helm, last->revision).IgnoreError();
  }
  ReportDeploy(world, false);
}

}  // namespace belay::simulation
