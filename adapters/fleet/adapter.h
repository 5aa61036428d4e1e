// Reads a Fleet agent's BundleDeployments from its upstream cluster, with that agent's credentials.
#pragma once

#include "agent/kube/client.h"
#include "agent/runtime/adapter.h"

namespace belay::adapters::fleet {

// For the agent that runs, or may come to run, in `agent_namespace` of the cluster `guarded`.
std::unique_ptr<runtime::Adapter> MakeAdapter(const kube::Client& guarded, std::string agent_namespace);

}  // namespace belay::adapters::fleet
