// Flux's helm-controller, with no limit on retries and with uninstall as its remediation.
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

// To Flux, a release that it does not find is uninstalled.
bool UninstallIfFound(World& world, HelmFlags flags) {
  return world.cluster.LastFound() == nullptr || HelmUninstall(world, world.controller, flags);
}

}  // namespace

void PublishFlux(World& world) {
  const Engine& flux = world.engine;
  if (flux.source_gone) return world.store.Remove(Kind::kHelmRelease, kKey.name);
  const char* condition = R"({"type":"Ready","status":"True"})";
  if (flux.working()) condition = R"({"type":"Ready","status":"Unknown","reason":"Progressing"})";
  if (flux.failing) condition = R"({"type":"Ready","status":"False"})";
  if (flux.uninstall_failed) {
    condition = R"({"type":"Released","status":"False","reason":"UninstallFailed"},)"
                R"({"type":"Reconciling","status":"True"})";
  }
  world.store.Put(Kind::kHelmRelease,
                  {.ns = kKey.ns,
                   .name = kKey.name,
                   .metadata = flux.wanted ? "" : R"(,"deletionTimestamp":"2001-01-01T00:00:00Z")",
                   .body = fmt::format(
                       R"(,"spec":{{"suspend":{},"install":{{"remediation":{{"retries":-1}}}}}},"status":{{)"
                       R"("storageNamespace":"prod","history":[{{"name":"shop","namespace":"prod"}}],)"
                       R"("conditions":[{}]}})",
                       flux.paused, condition)});
}

void ReconcileFlux(World& world) {
  Engine& flux = world.engine;
  Client& helm = world.controller;
  const Cluster& cluster = world.cluster;
  const HelmFlags flags{.max_history = flux.flags.max_history};
  if (flux.source_gone) return;
  if (!flux.wanted) {
    flux.source_gone = (flux.paused || UninstallIfFound(world, flags)) && !flux.wanted;
    flux.reinstalls = flux.uninstall_failed = false;
    return PublishEngine(world);
  }
  if (flux.paused) return;
  if (flux.reinstalls) {
    flux.reinstalls = flux.uninstall_failed = !UninstallIfFound(world, flags);
    flux.applied = false;
    return PublishEngine(world);
  }

  Secret last = cluster.LastFound() == nullptr ? Secret() : *cluster.LastFound();
  if (flux.applied && last.revision == flux.revision && last.status == HelmStatus::kDeployed) return;
  flux.applied = false;
  if (last.status == HelmStatus::kUninstalling) return ReportDeploy(world, false);
  if (IsPending(last.status)) {
    last.description = fmt::format("Release unlocked from stale state '{}'", ToString(last.status));
    last.status = HelmStatus::kFailed;
    UpdateRecord(world, helm, last).IgnoreError();
    world.Step(helm);
  } else if (flux.failing && last.status == HelmStatus::kFailed && last.version == flux.written &&
             !HelmUninstall(world, helm, flags)) {
    return ReportDeploy(world, false);
  }
  const bool ok = HelmDeploy(world, helm, flux.chart, flags);
  flux.written = cluster.LastFound() == nullptr ? 0 : cluster.LastFound()->version;
  ReportDeploy(world, ok);
}

}  // namespace belay::simulation
