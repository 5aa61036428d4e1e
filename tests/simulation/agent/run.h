// One run: a time of mishaps, and then a calm in which the release must be made upgradable.
#pragma once

#include <cstdint>
#include <optional>

#include "tests/simulation/agent/referee.h"
#include "tests/simulation/agent/tally.h"

namespace belay::simulation {

// The seed alone decides what happens. With `trace`, each step is printed. `trash` picks the trash's story.
std::optional<Violation> RunSeed(std::uint64_t seed, bool trash, Tally& tally, bool trace);

}  // namespace belay::simulation
