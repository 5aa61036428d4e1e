#include "tests/simulation/agent/engine.h"

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

void SetUpEngine(World& world, EngineKind kind) {
  world.engine.kind = kind;
  world.engine.leading_since = Now();
  world.cluster.tracked = kind == EngineKind::kArgoCd;
  world.controller.helm4 =
      kind == EngineKind::kFleet || kind == EngineKind::kSveltos || kind >= EngineKind::kK3s;
  if (kind == EngineKind::kK3s) world.controller.name = "system:serviceaccount:k3s:helm-shop";
  PublishEngine(world);
}

void PublishEngine(World& world) {
  if (world.engine.wanted && std::exchange(world.engine.source_gone, false)) world.engine.applied = false;
  if (world.engine.is_fleet()) PublishFleet(world);
  if (world.engine.is_sveltos()) PublishSveltos(world);
  if (world.cluster.tracked) PublishArgoCd(world);
  if (world.engine.kind == EngineKind::kK3s) PublishK3s(world);
  if (world.engine.kind == EngineKind::kFlux) PublishFlux(world);
  world.referee.EngineChanged();
}

void Reconcile(World& world) {
  if (world.engine.is_fleet()) ReconcileFleet(world);
  if (world.engine.is_sveltos()) ReconcileSveltos(world);
  if (world.cluster.tracked) ReconcileArgoCd(world);
  if (world.engine.kind == EngineKind::kK3s) ReconcileK3s(world);
  if (world.engine.kind == EngineKind::kFlux) ReconcileFlux(world);
}

void RestartEngine(World& world) {
  world.controller.Kill();
  world.engine.leading_since = Now();
  world.cluster.application.syncing = false;
  PublishEngine(world);
}

void ReportDeploy(World& world, bool ok) {
  Engine& engine = world.engine;
  const Secret* last = world.cluster.LastFound();
  engine.applied = ok && last != nullptr && last->chart == engine.chart;
  engine.failing = !ok;
  if (engine.applied) engine.revision = last->revision;
  if (engine.failing) engine.failed = Now();
  PublishEngine(world);
}

}  // namespace belay::simulation
