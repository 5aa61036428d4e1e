// What a ReleasePolicy has the agent do to a release unasked, beyond mending its records.
#pragma once

#include "agent/model/snapshot.h"

namespace belay::core {

// How a record's description begins while belay tears its release down.
inline constexpr std::string_view kTeardownDescription = "Deletion by belay in progress";

// What the agent does to a release unasked.
enum class Work : std::uint8_t {
  kNone,
  kRepair,
  kRollBack,
  kLetGo,
  kTearDown,
  kBeginRemoval,
  kResumeEngine,
  kSetAside
};

// A removal waits until the engine has tried its own uninstall, since only the engine knows when the
// release's dependants have gone and its own checks have passed.
Work ChooseChore(const ReleaseSnapshot& snapshot);

// How long the release must be left alone first.
Seconds QuietPeriod(const ReleaseSnapshot& snapshot, Work chore);

// Whether an uninstall that has consent may have to give way to belay's teardown, if the engine asks for it.
bool TeardownHasPrecedence(const ReleaseSnapshot& snapshot);

}  // namespace belay::core
