// A deployment engine: what it has been told, how it acts, and the objects in which it shows both.
#pragma once

#include <cstdint>

#include "agent/model/common.h"
#include "tests/simulation/agent/helm.h"

namespace belay::simulation {

// The old versions answer a stuck release with an uninstall.
enum class EngineKind : std::uint8_t {
  kNone,
  kOldFleet,
  kFleet,
  kOldSveltos,
  kSveltos,
  kArgoCd,
  kK3s,
  kFlux
};

inline constexpr auto kEngineNames = std::to_array<std::string_view>(
    {"none", "fleet-0.14", "fleet", "sveltos-1.5", "sveltos", "argocd", "k3s", "flux"});
inline constexpr const char* kFleetNamespace = "cattle-fleet-system";

struct Engine {
  bool is_fleet() const { return kind == EngineKind::kOldFleet || kind == EngineKind::kFleet; }
  bool is_sveltos() const { return kind == EngineKind::kOldSveltos || kind == EngineKind::kSveltos; }
  // It has taken up a change, and reported neither success nor failure.
  // k3s does not show that.
  bool working() const {
    return kind != EngineKind::kNone && kind != EngineKind::kK3s && wanted && !paused && !applied &&
           !failing && !reinstalls;
  }

  EngineKind kind = EngineKind::kNone;
  HelmFlags flags;
  Chart chart;
  bool wanted = true;
  bool paused = false;
  bool applied = false;
  bool failing = false;     // It has reported a failure since it took up the change.
  bool mistaken = false;    // It is about to uninstall though nobody asked.
  bool reinstalls = false;  // Sveltos's ClusterSummary is being deleted, or Flux's chart has another name.
  bool uninstall_failed = false;  // It has reported that of the uninstall for `reinstalls`.
  bool source_gone = false;       // k3s's HelmChart, or Flux's HelmRelease.
  int written = 0;                // The version of the failed record that Flux left.
  bool awaits_hooks = false;      // Argo CD's PreDelete hooks have yet to pass.
  int revision = 0;               // The one that it applied.
  Time failed{};                  // When it last reported a failure.
  Time leading_since{};           // When Fleet's present agent took the Lease.
};

void SetUpEngine(World& world, EngineKind kind);
// Call it after each change to the engine.
void PublishEngine(World& world);
// One pass of the engine's controller. It blocks.
void Reconcile(World& world);
// A new process takes the place of the one that is killed.
void RestartEngine(World& world);

void PublishFleet(World& world);
void PublishSveltos(World& world);
void PublishArgoCd(World& world);
void PublishK3s(World& world);
void PublishFlux(World& world);
void ReconcileFleet(World& world);
void ReconcileSveltos(World& world);
void ReconcileArgoCd(World& world);
void ReconcileK3s(World& world);
void ReconcileFlux(World& world);
// Notes how the engine's Helm command ended.
void ReportDeploy(World& world, bool ok);

}  // namespace belay::simulation
