// Text scenarios: commands for the simulated world, each followed by what happens. See
// ../scenarios/README.md.
#pragma once

#include <filesystem>

namespace belay::simulation {

// Runs each *.txt of `folder`, and prints what differs. With `rewrite` it stores what happened instead.
bool CheckScenarios(const std::filesystem::path& folder, bool rewrite);

}  // namespace belay::simulation
