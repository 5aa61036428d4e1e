// Reads PersistentVolumes, and makes the patches that take one into the trash and out of it.
#pragma once

#include "agent/core/volumes.h"
#include "agent/kube/client.h"

namespace belay::trash {

inline constexpr const char* kTrashLabel = "belay.dev/trash";
std::string_view LabelValue(TrashLabel label);

Volume ToVolume(const json& object);
// Empty when it does not exist.
absl::StatusOr<std::optional<Volume>> ReadVolume(const kube::Client& client, const std::string& name);
absl::StatusOr<std::vector<Volume>> ListVolumes(const kube::Client& client, const std::string& selector = "");
// Those that are marked, trashed or freed. An empty part of `release` matches any.
absl::StatusOr<std::vector<Volume>> ListLabelled(const kube::Client& client, const ReleaseKey& release = {});
// Of the claim that the volume names, by its UID.
absl::StatusOr<core::VolumeFacts::Claim> ReadClaimState(const kube::Client& client, const Volume& volume);
// Such as 8Gi. 0 for what is no quantity.
double BytesOf(std::string_view size);

// Merge patches. Each fails if the volume has changed since it was read.
json MarkPatch(const Volume& volume, const VolumeMark& mark);
json UnmarkPatch(const Volume& volume, bool exempt);
// For one that is being deleted, and has a twin. With no claimRef it is never released, and needs no hold.
json DetachPatch(const Volume& volume);
// A volume that is being deleted keeps its reclaim policy: with Retain its object would vanish, which some
// drivers take as the word to erase the disk.
json TakeOverPatch(const Volume& volume, const ReleaseKey& release, const TrashedVolume& entry);
// It is marked for the claim that has it now, with the reclaim policy that it had before the trash.
json HandBackPatch(const Volume& volume, const std::string& namespace_uid);
// To a volume, or to a patch of one.
void AddKeepMark(json& object);
absl::StatusOr<Volume> Patch(const kube::Client& client, const Volume& volume, const json& patch);

// Gives a volume that has no claim its reclaim policy back, so that its provisioner erases it. One whose
// disk `item` says is shared only leaves the trash.
absl::StatusOr<Volume> Free(const kube::Client& client, const Volume& volume, const core::TrashItem& item);
// Calls `free` with the volume of a confirmed plan as it is now, and again after a conflict. Does nothing if
// it has gone or is freed already. FailedPrecondition when a person has changed it since the plan.
absl::Status FreeAsPlanned(const kube::Client& client, const core::TrashItem& item,
                           absl::FunctionRef<absl::Status(const Volume&)> free);

// What a restore calls the PersistentVolume that it makes in place of one that is being deleted.
std::string TwinName(const std::string& name);

}  // namespace belay::trash
