// Plans the repair of a stuck release from evidence.
#pragma once

#include <span>

#include "agent/model/catalog.h"
#include "agent/model/record.h"
#include "agent/model/recovery_plan.h"
#include "agent/model/snapshot.h"

namespace belay::core {

struct Evidence {
  bool requested = false;  // A person asked. Otherwise the agent is deciding by itself.
  std::vector<std::string> signs_of_life;
  std::vector<HookRun> hooks;      // The newest revision's hook Jobs and Pods that exist.
  std::vector<ObjectRef> missing;  // Manifest objects that are gone or going.
  bool sightings_live = false;     // There are journaled UIDs, and every one still exists.
  bool agent_is_away = false;      // The cluster has an agent, and the journal at hand is not its.
};

// Whether the agent should gather evidence at all.
bool MayRepairUnasked(const ReleaseSnapshot& snapshot);

RecoveryPlan PlanRecovery(const ReleaseSnapshot& snapshot, const Evidence& evidence, const Catalog& catalog);

// Finds the objects of a manifest whose API the cluster no longer serves.

struct RemovedApis {
  std::vector<ApiChange> changes;
  std::set<std::string> undecided_groups;  // Their discovery failed, which is no removal.
};

RemovedApis FindRemovedApis(std::span<const ManifestObject> objects, const Catalog& catalog);

// The resource that now holds objects of this kind, which may be in another group, or null.
const Resource* Successor(const GroupKind& kind, const Catalog& catalog);

}  // namespace belay::core
