#include "agent/core/teardown.h"

namespace belay::teardown {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kGraceWithNodes = 5s;
constexpr std::chrono::milliseconds kGraceWithoutNodes = 1s;
// A controller that seems down may run outside the cluster.
constexpr std::chrono::milliseconds kGraceForDownController = 2s;
constexpr std::chrono::milliseconds kGraceForUnknownController = 30s;

}  // namespace

HookOutcome JudgeHook(const HookSight& sight) {
  if (sight.succeeded) return HookOutcome::kSucceeded;
  if (sight.failed) return HookOutcome::kVeto;
  if (sight.ran) return sight.ended ? HookOutcome::kVeto : HookOutcome::kWaiting;
  const bool hopeless = !sight.obstacle.empty() &&
                        sight.obstructed_for >= (sight.nodeless ? kGraceWithoutNodes : kGraceWithNodes);
  return hopeless || sight.ended ? HookOutcome::kUnrunnable : HookOutcome::kWaiting;
}

Patience JudgeStall(const Stall& stall) {
  if (stall.controller == Controller::kDown &&
      (stall.abandoned_before || stall.idle >= kGraceForDownController)) {
    return stall.may_abandon ? Patience::kAbandon : Patience::kStop;
  }
  // Half of the time is saved for the rest of the teardown.
  if (stall.controller == Controller::kUnknown && stall.may_abandon &&
      stall.idle >= std::min(kGraceForUnknownController, stall.left)) {
    return Patience::kAbandon;
  }
  return stall.left <= 0ms ? Patience::kStop : Patience::kWait;
}

}  // namespace belay::teardown
