// Holds a ReleasePolicy against the cluster's releases and kinds. A hint is never acted on: a policy can also
// lower protection, so it means only what it says.
#pragma once

#include <span>

#include "agent/model/catalog.h"
#include "agent/model/policy.h"
#include "agent/model/policy_report.h"

namespace belay::core {

// All that a selector sees of a release.
struct Selectable {
  ReleaseKey key;
  std::string chart;

  bool operator==(const Selectable&) const = default;
};

// Those that are installed.
std::vector<Selectable> Selectables(std::span<const std::shared_ptr<const Release>> releases);

PolicyReport CheckPolicy(const Policy& policy, std::span<const Selectable> releases, const Catalog& catalog);

}  // namespace belay::core
