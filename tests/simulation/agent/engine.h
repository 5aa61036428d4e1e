// A deployment engine: what it has been told, what its adapter would say, and how it acts.
#pragma once

#include <cstdint>

#include "agent/model/desired.h"
#include "tests/simulation/agent/chart.h"
#include "tests/simulation/agent/helm.h"
#include "tests/simulation/agent/steps.h"

namespace belay::simulation {

struct World;

// The old versions answer a stuck release with an uninstall.
enum class EngineKind : std::uint8_t { kNone, kOldFleet, kFleet, kOldSveltos, kSveltos, kArgoCd };

const char* NameOf(EngineKind kind);

struct Engine {
  Desired Says(const World& world) const;

  EngineKind kind = EngineKind::kNone;
  HelmFlags flags;
  Chart chart;
  bool wanted = true;
  bool paused = false;
  bool readable = true;
  bool applied = false;
  bool failing = false;  // It has reported a failure since it took up the change.
  bool mistaken =
      false;  // It is about to uninstall though nobody asked, as Sveltos does to an unready cluster.
  bool awaits_hooks = false;  // Argo CD's PreDelete hooks have yet to pass.
  int revision = 0;           // The one that it applied.
};

// One pass of the engine's controller.
Steps Reconcile(World& world);

Steps ReconcileFleet(World& world);
Steps ReconcileSveltos(World& world);
Steps ReconcileArgoCd(World& world);
// Notes how the engine's Helm command ended.
void ReportDeploy(World& world);

}  // namespace belay::simulation
