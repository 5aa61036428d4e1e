// What `belay trash empty` and `belay delete --purge` share: the plan and the act of erasing a volume, and of
// dropping the journal's copies.
#pragma once

#include "agent/core/volumes.h"
#include "agent/operations/context.h"

namespace belay::operations {

inline ObjectRef VolumeRef(const std::string& name) { return {"", "PersistentVolume", "", name}; }
inline bool IsKeptByMark(const core::TrashItem& item) { return item.volume && item.volume->keep; }
bool KeepsTrash(const Context& context);

// Adds what would become of the volume to the plan. A refusal if the caller may not have it erased.
absl::Status DescribeErasure(const Context& context, const Caller& caller, const core::TrashItem& item,
                             v1::Plan& plan);
absl::Status Erase(Context& context, const Caller& caller, const core::TrashItem& item, Execution& execution);

// The copies may be all that is left of an earlier tenant's Secrets and resources.
absl::Status RequireForgetting(const Context& context, const Caller& caller, const ReleaseKey& key);
// As RequireForgetting, but a missing right is a warning and false. The volumes do not wait for that right.
absl::StatusOr<bool> MayForget(const Context& context, const Caller& caller, const ReleaseKey& key,
                               v1::Plan& plan);
// Does nothing while the release has a volume in the trash.
void ForgetCopies(Context& context, const ReleaseKey& key);

}  // namespace belay::operations
