// How far a release is protected, and which of its hooks that covers.
#pragma once

#include <span>

#include "agent/core/membership.h"
#include "agent/model/event.h"
#include "agent/model/policy.h"
#include "agent/model/release.h"
#include "agent/model/snapshot.h"

namespace belay::core {

// What a selector's `charts` are held against. Empty for a release that an engine tracks.
std::string ChartOf(const Release& release);
bool MatchesPattern(const std::string& pattern, const std::string& name);
bool Selects(const Policy& policy, const ReleaseKey& key, const std::string& chart);

// Where policies disagree, the setting that keeps more wins.
Settings ResolveSettings(std::span<const Policy> policies, const Release& release);

// Updates the release's ledger and sets its level. Returns the change of level, if any.
std::optional<Event> Classify(Release& release, const Settings& settings, const LiveData& live,
                              const Desired& desired, Time now);

// False when a policy has set the release below Protected.
bool GuardsData(const ReleaseKey& key, const Settings& settings);

// Of belay's chart, and of the objects in it that the agent cannot do without.
inline constexpr const char* kOwnName = "belay";
// Whether it installs belay, as its chart or as a subchart.
bool IsOwnRelease(const Release& release);

// The delete-only hooks of a release that was let go. A Helm that read its records just before still runs
// them.
std::vector<ObjectRef> HooksLetGo(const Release& release);

// The delete-only hooks of other revisions than the newest, where that has no hook of the name. A Helm that
// read one of those, before it was overtaken, lost or corrupted, still runs them.
std::vector<const Hook*> FormerDeleteHooks(const Release& release);

}  // namespace belay::core
