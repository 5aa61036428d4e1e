// Fleet's agent. Version 0.14 embeds Helm 3, and later ones Helm 4.
#include <absl/strings/escaping.h>

#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/encoding.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {

void PublishFleet(World& world) {
  static const std::string kRegistration = fmt::format(
      R"(,"data":{{"kubeconfig":"{}"}})",
      absl::Base64Escape("current-context: c\ncontexts: [{name: c, context: {cluster: c, namespace: edge}}]\n"
                         "clusters: [{name: c, cluster: {server: 'https://upstream.invalid'}}]\n"));
  const Engine& fleet = world.engine;
  Store& store = world.store;
  store.Put(Kind::kFleetSecret, {.ns = kFleetNamespace, .name = "fleet-agent", .body = kRegistration});
  store.Put(Kind::kLease, {.ns = kFleetNamespace,
                           .name = "fleet-agent",
                           .body = fmt::format(R"(,"spec":{{"holderIdentity":"pod","acquireTime":"{}"}})",
                                               Stamp(fleet.leading_since))});
  if (!fleet.wanted) return store.Remove(Kind::kBundleDeployment, "shop");
  std::string status;
  if (fleet.applied)
    status = fmt::format(R"("appliedDeploymentID":"a","release":"prod/shop:{}")", fleet.revision);
  if (fleet.failing) {
    status = fmt::format(R"("conditions":[{{"type":"Deployed","status":"False","lastUpdateTime":"{}"}}])",
                         Stamp(fleet.failed));
  }
  store.Put(
      Kind::kBundleDeployment,
      {.ns = "edge",
       .name = "shop",
       .body = fmt::format(
           R"(,"spec":{{"deploymentID":"a","paused":{},"options":{{"namespace":"prod"}}}},"status":{{{}}})",
           fleet.paused, status)});
}

void ReconcileFleet(World& world) {
  Engine& fleet = world.engine;
  Client& helm = world.controller;
  const Cluster& cluster = world.cluster;
  const bool old = fleet.kind == EngineKind::kOldFleet;
  // Its sweep uninstalls even while the deployment is paused.
  if (!fleet.wanted || fleet.mistaken) {
    HelmUninstall(world, helm, fleet.flags);
    fleet.mistaken = false;
    return;
  }
  // It checks only that the revision it applied exists, whatever its status.
  if (fleet.paused || (fleet.applied && cluster.Find(fleet.revision) != nullptr)) return;

  bool ok = true;
  Secret last = cluster.Last() == nullptr ? Secret() : *cluster.Last();
  if (last.status == HelmStatus::kUninstalling || (old && last.status == HelmStatus::kPendingInstall)) {
    ok = HelmUninstall(world, helm, fleet.flags);
  } else if (!old && IsPending(last.status) && cluster.Find(last.revision - 1) != nullptr) {
    ok = HelmRollback(world, helm, last.revision - 1, fleet.flags);
  } else if (!old && IsPending(last.status)) {
    last.status = HelmStatus::kFailed;
    UpdateRecord(world, helm, last).IgnoreError();
  }
  const auto deploy = old && cluster.Deployed() == nullptr ? HelmInstall : HelmDeploy;
  ReportDeploy(world, ok && deploy(world, helm, fleet.chart, fleet.flags));
}

}  // namespace belay::simulation
