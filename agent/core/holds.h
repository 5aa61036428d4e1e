// An engine whose work the guard refuses is held. This says when one is, and how it can go on.
#pragma once

#include "agent/model/denial.h"
#include "agent/model/snapshot.h"

namespace belay::core {

// How the description of a failed revision begins once belay has changed its status for an engine's sake.
inline constexpr std::string_view kRetryDescription = "Marked by belay for an upgrade in place";
inline bool IsMarkedForRetry(const Record& record) {
  return record.description.starts_with(kRetryDescription);
}

// Keeps Binding::refused.
void NoteRefusal(Release& release, const Denial& denial, const std::string& who, Time now);

// What belay does to a release so that its engine goes on with the same objects.
enum class WayRound : std::uint8_t {
  kNone,
  kSetAside,      // The engine no longer finds the release, and so is done with its uninstall.
  kPutBack,       // It has moved on, and must find the release again.
  kMarkForRetry,  // The failed revision gets the status from which the engine upgrades.
};
WayRound ChooseWayRound(const ReleaseSnapshot& snapshot);

// Whether the engine wants the release, is trying to remove it all the same, and may not.
bool IsRemovingByTheWay(const ReleaseSnapshot& snapshot);

// Its engine may have been in the middle of another uninstall then.
inline bool WasLetGoWhileHeld(const Release& release) {
  return release.removal && release.removal->let_go && release.binding && release.binding->refused;
}

struct Hold {
  Time since{};
  std::string problem;
  std::string remedy;  // A command that loses nothing. Empty when belay or the engine gets on unaided.
};
std::optional<Hold> FindHold(const ReleaseSnapshot& snapshot);

}  // namespace belay::core
