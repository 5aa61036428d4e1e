// What people do to volumes, and to the trash.
#pragma once

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

// Empty for the default. Zero turns the trash off.
void SetRetention(World& world, std::optional<Seconds> retention);
void JumpWallClock(World& world, Seconds length);
// Deletes the guard's binding and its webhook, or puts them back.
void BreakGlass(World& world, bool broken);

// Each does nothing to a volume on which it would have no effect, and passes no admission.
void RetainVolume(World& world, const std::string& name);
void KeepTrashedVolume(World& world, const std::string& name);
void DeleteVolume(World& world, const std::string& name);
// Clears claimRef.uid, and makes a claim that names the volume.
void ClaimVolumeAgain(World& world, const std::string& name);

// These block. The first waits for `hesitation` at its question.
absl::Status BelayEmptyTrash(World& world, Milliseconds hesitation);
absl::Status BelayRestore(World& world, Part claim);

}  // namespace belay::simulation
