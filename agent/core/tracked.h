// Decisions on releases that have no Helm records. Their engine deletes object by object, and only its own
// object shows whether that is a prune or the end of the release.
#pragma once

#include "agent/core/admit.h"
#include "agent/core/chores.h"
#include "agent/core/diagnose.h"
#include "agent/model/event.h"
#include "agent/model/snapshot.h"
#include "agent/model/tracked.h"

namespace belay::core {

// Whether `release` has journaled this very sync.
bool HasSync(const Release& release, const Tracking& tracking, const Record& synced);

// Updates `release` and returns what happened. `seen` is empty when the engine no longer has the release.
// `body_id` names the copy of a new sync.
std::vector<Event> FoldTracked(Release& release, std::optional<Observation> seen, const std::string& body_id,
                               Time now);

// Whether the engine's object is being deleted. While the engine cannot be read, its last word stands.
bool IsLeaving(const ReleaseSnapshot& snapshot);

// The same, with the engine meaning to delete the objects too.
bool IsCascading(const ReleaseSnapshot& snapshot);
bool IsHandedOver(const Release& release);
// The API server itself adds a UID precondition to every delete of a Namespace.
bool IsByUid(const ObjectRequest& request);

// Whether belay removes the release in order before the engine may delete the rest.
bool IsRemovedInOrder(const ReleaseSnapshot& snapshot);

// Whether a verdict on this request depends on what the engine says at this very moment.
bool NeedsFreshIntent(const ReleaseSnapshot& snapshot, const ObjectRequest& request);

// kBeginRemoval journals the consent, and lets the engine run its delete hooks. kTearDown follows those.
Work NextRemovalStep(const ReleaseSnapshot& snapshot);

Diagnosis DiagnoseTracked(const ReleaseSnapshot& snapshot);

}  // namespace belay::core
