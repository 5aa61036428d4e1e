// What Fleet's BundleDeployments say of a release. Nothing here makes a request.
#pragma once

#include "agent/base/json.h"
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
  bool failing = false;
  Time failed{};           // When the agent last reported a new failure to deploy it.
  bool shortened = false;  // The release's name comes from ReleaseName, which has changed it.

  bool operator==(const BundleDeployment&) const = default;
};

// The name that Fleet gives the release of a BundleDeployment that sets none.
std::string ReleaseName(const std::string& bundle_deployment);

BundleDeployment ToBundleDeployment(const json& object);

// When the holder of the agents' Lease acquired it. Zero if it has none.
Time LeadingSince(const json& lease);

// What Fleet wrote into a release's chart.
struct Ownership {
  std::string bundle_deployment;
  bool keep_resources = false;
};

// Empty unless the Fleet agent in `agent_namespace` made the release's newest revision.
std::optional<Ownership> FindOwnership(const Release& release, const std::string& agent_namespace);

// Whether the newest revision is an install or an upgrade in progress. Only then do Fleet's annotations show
// who wrote it: a person's rollback or uninstall keeps the chart, and Fleet's requests look like Helm's.
bool IsDeploying(const Release& release);

// For a deployed, Protected release that has none of Fleet's annotations, as after a person's install or
// upgrade: what the BundleDeployment says that asks for it and fails, perhaps because belay refuses the
// upgrade.
Desired DescribeTakeOver(const Release& release, const std::string& upstream,
                         const std::map<std::string, BundleDeployment>& deployments);

// `deployments` holds those of the namespace `upstream`, by name.
Desired Describe(const Release& release, const Ownership& ownership, const std::string& upstream,
                 const std::map<std::string, BundleDeployment>& deployments, Time leading_since = {});

}  // namespace belay::adapters::fleet
