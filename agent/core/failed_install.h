// A first install that has just failed may clean up after itself, if it made all that it has.
#pragma once

#include "agent/core/admit.h"

namespace belay::core {

// For how long after it began, and for how long the clean-up may then take.
inline constexpr std::chrono::hours kFailedInstallAge{1};

// The objects that CleanUpOf must be shown. Empty when the records alone rule a clean-up out.
std::optional<std::vector<ObjectRef>> ObjectsOfFailedInstall(const Release& release, Time now);

// The data that the clean-up may delete. Empty when there is to be none. `found` has those of
// ObjectsOfFailedInstall that exist, with no UID if they could not be read.
std::optional<std::vector<Sighting>> CleanUpOf(const ReleaseSnapshot& snapshot, const LiveData& live,
                                               bool has_trash, const std::vector<ObjectRequest>& found);

// Of one object that CleanUpOf gave: a CRD may have gained someone else's instance since.
bool MayCleanUp(const Release& release, const LiveData& live, const ObjectRequest& request);

}  // namespace belay::core
