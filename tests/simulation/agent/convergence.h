// Once faults stop, the engine gets what it wants: by itself, or by the commands that `belay status` names.
#pragma once

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

// These block. The agent must be up.
void ProveConvergence(World& world);
// It gives no permit, so the referee excuses no loss that follows.
void FollowRemedy(World& world, const std::string& remedy);

}  // namespace belay::simulation
