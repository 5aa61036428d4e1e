// The writes that only the trash and its restore make.
#pragma once

#include "agent/kube/client.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {

// Empty for any other write.
std::optional<absl::StatusOr<std::string>> WriteForTrash(World& world, Kind kind, const std::string& name,
                                                         const kube::Request& request);

}  // namespace belay::simulation
