// A person who does what a refusal says first, with no thought of their own.
#pragma once

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

// Follows the first advice in `person.refusal`, which may be to change `chart`. It blocks, and returns
// whether there is a reason to try again.
bool FollowAdvice(World& world, Client& person, Chart& chart);
// Returns whether it knows the command.
bool RunAdvisedCommand(World& world, const std::string& command);

}  // namespace belay::simulation
