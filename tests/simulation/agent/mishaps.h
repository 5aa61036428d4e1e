// What people do to a release, and what goes wrong around it.
#pragma once

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

Chart RandomChart(Random& random);
HelmFlags RandomFlags(Random& random);

// It may lose its journal, and starts again some seconds later.
void CrashAgent(World& world);
// Makes one thing happen, or nothing if the one that it draws is not possible now.
void CauseMishap(World& world);
// Now and then makes one happen while `request` is being judged, which is where races are.
void Ambush(World& world, const Admission& request);

}  // namespace belay::simulation
