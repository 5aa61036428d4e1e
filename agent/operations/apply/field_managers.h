// Helm's library applies objects under the name of the program that it is in, and the helm program under its
// own. So that an engine's revisions and belay's never conflict, the engine's fields pass to helm for one
// run, and back.
#pragma once

#include "agent/kube/client.h"
#include "agent/model/catalog.h"

namespace belay::operations {

// Moves what `from` has applied to `to`, in an object's managedFields. Returns whether there was any.
bool RenameApplier(json& object, const std::string& from, const std::string& to);

// The same in the cluster. It passes over what is missing, and goes on past an error.
absl::Status HandFieldsOver(const kube::Client& client, const Catalog& catalog,
                            const std::set<ObjectRef>& refs, const std::string& from, const std::string& to);

}  // namespace belay::operations
