// Helm's commands, request by request. Each blocks, and returns whether it succeeded.
#pragma once

#include "tests/simulation/agent/chart.h"
#include "tests/simulation/agent/client.h"

namespace belay::simulation {

struct World;

struct HelmFlags {
  bool atomic = false;
  bool cleanup_on_fail = false;
  bool no_hooks = false;
  bool keep_history = false;
  int max_history = 10;
};

// With --replace.
bool HelmInstall(World& world, Client& helm, Chart chart, HelmFlags flags);
bool HelmUpgrade(World& world, Client& helm, Chart chart, HelmFlags flags);
// helm upgrade --install
bool HelmDeploy(World& world, Client& helm, Chart chart, HelmFlags flags);
bool HelmRollback(World& world, Client& helm, int target, HelmFlags flags);
bool HelmUninstall(World& world, Client& helm, HelmFlags flags);

}  // namespace belay::simulation
