// Finds what releases lack, after a time in which nothing watched their objects.
#pragma once

#include "agent/kube/client.h"
#include "agent/runtime/inventory.h"

namespace belay::runtime {

// Makes one list for each kind that the releases of `ns`, or all releases, have, and tells each release what
// its manifest names in vain. A kind that cannot be listed counts as present, and its error is returned.
absl::Status FindMissingObjects(const kube::Client& client, const Catalog& catalog, Inventory& inventory,
                                const std::string& ns);

}  // namespace belay::runtime
