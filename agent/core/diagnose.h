// Names the state that a release's records are in.
#pragma once

#include "agent/model/snapshot.h"

namespace belay::core {

enum class State : std::uint8_t {
  kHealthy,
  kFailed,
  kPending,  // A writer may be at work.
  kLocked,   // Pending, and its writer is gone.
  kStuckUninstalling,
  kRemoving,
  kRemoved,
  kHistoryLost,
  kCorrupt,
  kSeveralDeployed,
  kDegraded,  // Deployed, but some of its objects are missing.
  kHeld,      // Its records are sound, but its engine cannot go on.
  kLetGo,     // Its records are gone on purpose, and its objects were meant to stay.
};

inline constexpr std::array kStates = {
    State::kHealthy,  State::kFailed,  State::kPending,     State::kLocked,  State::kStuckUninstalling,
    State::kRemoving, State::kRemoved, State::kHistoryLost, State::kCorrupt, State::kSeveralDeployed,
    State::kDegraded, State::kHeld,    State::kLetGo};

// Nothing of it is installed, and nothing is to be mended.
inline bool HasEnded(State state) { return state == State::kRemoved || state == State::kLetGo; }

std::string_view ToString(State state);

struct Diagnosis {
  State state = State::kHealthy;
  std::string problem;  // Empty when nothing is wrong.
  std::string remedy;   // The command that mends it.
};

Diagnosis Diagnose(const ReleaseSnapshot& snapshot);

// The journaled revisions that Helm needs and lacks: corrupt or lost, and never pending or pruned.
std::vector<const Revision*> Restorable(const Release& release);

// The live deployed revisions other than the newest of them.
std::vector<const Revision*> SurplusDeployed(const Release& release);

}  // namespace belay::core
