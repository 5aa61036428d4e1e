// Which objects are a release's data, and how far the release is protected.
#pragma once

#include <span>

#include "agent/model/event.h"
#include "agent/model/policy.h"
#include "agent/model/release.h"
#include "agent/model/snapshot.h"

namespace belay::core {

// Where policies disagree, the setting that keeps more wins.
Settings ResolveSettings(std::span<const Policy> policies, const Release& release);

// Adds the data objects of the release's revisions and sets its level. Returns the change of level, if any.
std::optional<Event> Classify(Release& release, const Settings& settings, const Claims& claims,
                              const Desired& desired, Time now);

// False when a policy has set the release below Protected.
bool GuardsData(const ReleaseKey& key, const Settings& settings);

// Whether `object` is one of the release's data objects. A record's word alone is not enough.
bool OwnsData(const Release& release, const LiveObject& object);

// Whether a record may speak for unmarked objects in `ns`: its own, or one where the release's marks were
// seen.
bool HasFoothold(const Release& release, const std::string& ns);

// The namespaces whose deletion would take the release's records or claims along.
std::set<std::string> NamespacesWithData(const Release& release, const Claims& claims);

// The delete-only hooks of a release that was let go. A Helm that read its records just before still runs
// them.
std::vector<ObjectRef> HooksLetGo(const Release& release);

// The delete-only hooks of other revisions than the newest, where that has no hook of the name. A Helm that
// read one of those, before it was overtaken, lost or corrupted, still runs them.
std::vector<const Hook*> FormerDeleteHooks(const Release& release);

// The manifest objects whose UIDs are worth journaling: data, and one for each namespace.
std::vector<ObjectRef> ObjectsToSight(const Release& release);

}  // namespace belay::core
