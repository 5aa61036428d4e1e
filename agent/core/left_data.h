// Data that two releases have had: what one goes on guarding once it has been removed or let go, or has in
// its trash.
#pragma once

#include <span>

#include "agent/core/diagnose.h"

namespace belay::core {

// The live data objects whose deletion the release, which has ended, would still refuse.
std::vector<ObjectRef> DataStillGuarded(const ReleaseSnapshot& snapshot);

// Whether `other` is an engine's release that runs one of these objects now.
bool HasTakenUp(const Release& other, std::span<const ObjectRef> objects);

// What there is to say of `guarded`. `successor` has taken some of it up, or is null.
Diagnosis DiagnoseLeftData(const Release& release, const std::vector<ObjectRef>& guarded,
                           const Release* successor);

// For a release that lacks a claim whose volume is in the trash of another release of its namespace. A
// rollback would hide that behind an empty claim.
std::optional<Diagnosis> InAnothersTrash(const Release& release,
                                         std::span<const std::shared_ptr<const Release>> all);

}  // namespace belay::core
