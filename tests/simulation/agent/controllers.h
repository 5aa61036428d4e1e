// What Kubernetes' own controllers do. The guard refuses them nothing, so they pass no admission.
#pragma once

#include "tests/simulation/agent/chart.h"

namespace belay::simulation {

struct World;

// Stores a new object, with its volume if it gets one. `made_by` is as in Object.
void AddObject(World& world, Part part, int made_by = 0);
// Removes an object, with all that cannot outlast it.
void RemoveObject(World& world, Part part);

// Moves each hook's Job on, makes the StatefulSet's claims, and lets the operator clear its finalizer.
void RunControllers(World& world);

}  // namespace belay::simulation
