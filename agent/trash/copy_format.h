// What the journal stores of an object: JSON that can be created again.
#pragma once

#include "agent/base/json.h"
#include "agent/model/release.h"

namespace belay::trash {

// The member of a claim's copy that holds its PersistentVolume.
inline constexpr const char* kVolumeMember = "belay.dev/volume";

// Leaves out what the API server and controllers set, so that a change to those makes no new copy.
// Break-glass and finalizers were for the object that has gone.
json Portable(json object);
Body ToBody(const json& portable);

}  // namespace belay::trash
