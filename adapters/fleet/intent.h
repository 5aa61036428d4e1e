// What Fleet's BundleDeployments say of a release. Nothing here makes a request.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "agent/model/desired.h"
#include "agent/model/release.h"

namespace belay::adapters::fleet {

inline constexpr const char* kEngine = "Fleet";

struct BundleDeployment {
  std::string fault;    // Why belay cannot read it.
  ReleaseKey release;   // The one that it asks for.
  std::string applied;  // "namespace/name" of the one that Fleet last deployed for it.
  std::string pause;    // The field that holds its deployments off.
  std::string version;
  std::string overwritten;  // A missing object for whose sake Fleet reinstalls the release.
  bool working = false;
  bool gave_up = false;

  bool operator==(const BundleDeployment&) const = default;
};

BundleDeployment ToBundleDeployment(const nlohmann::json& object);

// What Fleet wrote into a release's chart.
struct Ownership {
  std::string bundle_deployment;
  bool keep_resources = false;
};

// Empty unless the Fleet agent in `agent_namespace` made the release's newest revision.
std::optional<Ownership> FindOwnership(const Release& release, const std::string& agent_namespace);

// `deployments` holds those of the namespace `upstream`, by name.
Desired Describe(const Release& release, const Ownership& ownership, const std::string& upstream,
                 const std::map<std::string, BundleDeployment>& deployments);

}  // namespace belay::adapters::fleet
