// Finds the objects of a manifest whose API the cluster no longer serves.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "agent/model/catalog.h"
#include "agent/model/record.h"
#include "agent/model/recovery_plan.h"

namespace belay::core {

struct RemovedApis {
  std::vector<ApiChange> changes;
  std::set<std::string> undecided_groups;  // Their discovery failed, which is no removal.
};

RemovedApis FindRemovedApis(std::span<const ManifestObject> objects, const Catalog& catalog);

// The resource that now holds objects of this kind, which may be in another group, or null.
const Resource* Successor(const GroupKind& kind, const Catalog& catalog);

}  // namespace belay::core
