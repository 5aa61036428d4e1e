// Each request passes the webhook if the agent is up, then the admission policy, and is then shown to the
// referee. Each returns whether it was accepted. Deleting what does not exist succeeds.
#pragma once

#include "tests/simulation/agent/client.h"
#include "tests/simulation/agent/cluster.h"

namespace belay::simulation {

struct World;

// Creates the object unless it exists.
bool ApplyObject(World& world, Client& client, Part part);
bool DeleteObject(World& world, Client& client, Part part);

// Fills in what the server sets.
bool CreateRecord(World& world, Client& client, Secret& secret);
// Unconditional, as Helm's updates are.
bool UpdateRecord(World& world, Client& client, Secret secret);
bool DeleteRecord(World& world, Client& client, int revision);

// Moves each hook's Job on, and lets the operator clear its finalizer.
void RunControllers(World& world);

}  // namespace belay::simulation
