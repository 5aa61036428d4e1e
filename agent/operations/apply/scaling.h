// The claims that Kubernetes deletes when a revision scales a StatefulSet down.
#pragma once

#include "agent/model/live_data.h"
#include "agent/operations/apply/drift.h"

namespace belay::operations {

// Those in `place` whose replicas the target has no room for, if it has whenScaled: Delete.
std::vector<ObjectRef> ClaimsScaledAway(const Listings& stateful_set, bool exists,
                                        const NamespaceData& place);

}  // namespace belay::operations
