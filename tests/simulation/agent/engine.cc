#include "tests/simulation/agent/engine.h"

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

const char* NameOf(EngineKind kind) {
  constexpr std::array kNames = {"", "Fleet 0.14", "Fleet", "Sveltos 1.5", "Sveltos", "Argo CD"};
  return kNames.at(static_cast<std::size_t>(kind));
}

Desired Engine::Says(const World& world) const {
  Desired desired{.engine = NameOf(kind)};
  if (kind == EngineKind::kNone || !readable) return desired;
  if (kind == EngineKind::kArgoCd) {
    const Application& application = world.cluster.application;
    desired.intent = application.deleting && application.cascades ? Intent::kUnwanted : Intent::kLeft;
    if (application.uid != 0 && !application.deleting) desired.intent = Intent::kWanted;
    desired.working = application.deleting && awaits_hooks;
  } else if (!wanted) {
    desired.intent = Intent::kUnwanted;
  } else if (!mistaken) {
    desired.intent = paused ? Intent::kPaused : Intent::kWanted;
    desired.working = !paused && !applied && !failing;
  }
  return desired;
}

Steps Reconcile(World& world) {
  switch (world.engine.kind) {
    case EngineKind::kNone:
      return {};
    case EngineKind::kArgoCd:
      return ReconcileArgoCd(world);
    case EngineKind::kOldFleet:
    case EngineKind::kFleet:
      return ReconcileFleet(world);
    default:
      return ReconcileSveltos(world);
  }
}

void ReportDeploy(World& world) {
  Engine& engine = world.engine;
  const Secret* last = world.cluster.Last();
  engine.applied = world.controller.ok && last != nullptr && last->chart == engine.chart;
  engine.failing = !engine.applied;
  if (engine.applied) engine.revision = last->revision;
}

}  // namespace belay::simulation
