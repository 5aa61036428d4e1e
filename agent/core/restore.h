// Chooses what a restore brings back.
#pragma once

#include <absl/status/statusor.h>

#include "agent/model/release.h"

namespace belay::core {

// Of the pending record that keeps Helm and the engines out while a restore runs.
inline constexpr std::string_view kRestoreDescription = "Restore by belay in progress";
// How that record's description ends once it is deployed.
inline constexpr std::string_view kRestoredDescription = "restored by belay";

struct Loss {
  Restore restore;
  std::vector<TrashedVolume> volumes;  // One for each claim.
  std::vector<TrashedVolume> others;   // Those of the trash that stay there.
  const RestorePoint* point = nullptr;
  std::vector<const Copy*> copies;  // Those of the point.
  bool resumed = false;             // It is that of a restore which has not finished.

  bool empty() const { return volumes.empty() && point == nullptr && !resumed; }
};

// Whether `wanted`, as a person names an object, is `ref`.
bool IsNamed(const ObjectRef& wanted, const ObjectRef& ref);

// The result refers into `release`. NotFound when `scope` names a volume that is not in its trash, or
// asks for an undo that cannot be made.
absl::StatusOr<Loss> ChooseLoss(const Release& release, const RestoreScope& scope);

// Whether a person has had it removed, and a restore of some objects has brought data back since.
bool IsPartlyRestored(const Release& release);

std::string RestoreCommand(const ReleaseKey& key);
// The ways out of a restore that has not finished, as sentences with no last full stop.
std::string AdviceOnUnfinishedRestore(const Release& release);

// The volume that a restore would give this claim, or null.
const TrashedVolume* FindInTrash(const Release& release, const ObjectRef& claim);

}  // namespace belay::core
