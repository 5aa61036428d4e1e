// What the agent does for a release after its records or permits have changed.
#pragma once

#include <absl/status/status.h>

#include <string>

#include "agent/kube/client.h"
#include "agent/model/catalog.h"
#include "agent/runtime/inventory.h"

namespace belay::runtime {

// Journals the UIDs of the newest revision's telling objects, once it is no longer pending.
absl::Status SightObjects(Inventory& inventory, const kube::Client& client, const Catalog& catalog,
                          const ReleaseKey& key);

// Journals new permits and binds them to the release's install. Takes up a permitted uninstall that
// began while the agent was down, marks its permit spent, and ends a removal that never began.
absl::Status SettlePermits(Inventory& inventory, const kube::Client& client, const ReleaseKey& key);

// Journals the loss of a release's records as a removal, where that is what its engine meant.
absl::Status TakeUpEngineRemoval(Inventory& inventory, const ReleaseKey& key);

// Marks a permit as used for deleting objects, which leaves it valid.
absl::Status MarkUsed(const kube::Client& client, const Permit& permit);

}  // namespace belay::runtime
