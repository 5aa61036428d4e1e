// What a caller may see of the trash, and do with it.
#pragma once

#include "agent/core/volumes.h"
#include "agent/operations/context.h"

namespace belay::operations {

// By release, and then oldest first. An empty part of `key` matches any. With no agent they come from the
// volumes' labels alone.
absl::StatusOr<std::vector<core::TrashItem>> ReadTrash(Context& context, const Caller& caller,
                                                       const ReleaseKey& key);
v1::TrashedVolume ToProto(const Context& context, const core::TrashItem& item);

// Whether the Namespace that has this name now is the one with this UID.
absl::StatusOr<bool> IsSameNamespace(const Context& context, const std::string& name, const std::string& uid);
// What it takes to act on the data of an earlier Namespace, which may have been another tenant's.
absl::Status RequireClusterWide(const Context& context, const Caller& caller, const std::string& ns);

}  // namespace belay::operations
