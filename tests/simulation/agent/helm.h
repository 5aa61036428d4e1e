// Helm's commands, one request a step. Each leaves its outcome in `helm.ok`.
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
Steps HelmInstall(World& world, Client& helm, Chart chart, HelmFlags flags);
Steps HelmUpgrade(World& world, Client& helm, Chart chart, HelmFlags flags);
// helm upgrade --install
Steps HelmDeploy(World& world, Client& helm, Chart chart, HelmFlags flags);
Steps HelmRollback(World& world, Client& helm, int target, HelmFlags flags);
Steps HelmUninstall(World& world, Client& helm, HelmFlags flags);

}  // namespace belay::simulation
