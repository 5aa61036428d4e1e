// The trash's story: claims are lost amid mishaps, and then there is a calm in which every retention passes.
#pragma once

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

// Call it from World::Run.
void TellTrashStory(World& world);

}  // namespace belay::simulation
