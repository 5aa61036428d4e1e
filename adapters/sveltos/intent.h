// What Sveltos's objects say of a release. Nothing here makes a request.
#pragma once

#include <map>
#include <string>

#include "adapters/sveltos/objects.h"
#include "agent/model/desired.h"
#include "agent/model/release.h"

namespace belay::adapters::sveltos {

// The management cluster, as it bears on one managed cluster. Each map is by name.
struct Management {
  const ClusterId& id;
  const Cluster* cluster;  // Null when it is gone.
  const std::map<std::string, Summary>& summaries;
  const std::map<std::string, Profile>& cluster_profiles;
  const std::map<std::string, Profile>& profiles;  // Of the cluster's namespace.
};

// A ClusterSummary shows whose the release is. Its profile shows whether anyone still wants it.
Desired Describe(const Release& release, const Management& management);

}  // namespace belay::adapters::sveltos
