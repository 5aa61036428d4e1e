// The real API server and the real journal.
#pragma once

#include "agent/kube/discovery.h"
#include "agent/runtime/environment.h"
#include "agent/telemetry/metrics.h"

namespace belay::runtime {

// It refers to the last three arguments.
std::unique_ptr<Environment> MakeEnvironment(kube::Client client, kube::DiscoveryCache& discovery,
                                             journal::Journal& journal, telemetry::Metrics& metrics);

// In every namespace. Empty when they cannot be counted.
std::optional<int> CountInstances(const kube::Client& client, const Catalog& catalog,
                                  const std::string& crd_name);

}  // namespace belay::runtime
