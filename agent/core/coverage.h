// Says of each claim whether the guard would refuse its deletion.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>

#include "agent/model/snapshot.h"
#include "agent/model/volume.h"

namespace belay::core {

// The first four are guarded.
enum class Cover : std::uint8_t {
  kManifest,
  kHook,
  kMadeByHook,
  kClaimTemplate,
  kScaledAway,
  kOperator,
  kEphemeral,
  kPolicy,
  kPermitted,
  kNotEnforcing,
  kNoRelease,
};
inline constexpr std::array kCovers = {Cover::kManifest,      Cover::kHook,       Cover::kMadeByHook,
                                       Cover::kClaimTemplate, Cover::kScaledAway, Cover::kOperator,
                                       Cover::kEphemeral,     Cover::kPolicy,     Cover::kPermitted,
                                       Cover::kNotEnforcing,  Cover::kNoRelease};
std::string_view ToString(Cover cover);
inline bool IsGuarded(Cover cover) { return cover <= Cover::kClaimTemplate; }

struct ClaimCoverage {
  LiveObject object;
  const Claim& claim;
  std::optional<ReleaseKey> release;
  Cover cover = Cover::kNoRelease;
  bool deleted_when_scaled = false;  // The guard refuses no scaling.
  std::optional<VolumeMark> mark;    // What its volume must bear for the trash to catch it.
};

// By namespace and name. `snapshots` are sorted by key.
void CoverClaims(std::span<const ReleaseSnapshot> snapshots, const LiveData& live, bool enforcing,
                 absl::FunctionRef<void(const ClaimCoverage&)> visit);

}  // namespace belay::core
