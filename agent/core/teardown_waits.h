// Decides when a teardown stops waiting for a hook or an object.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace belay::teardown {

// What has been seen of a hook's Job or Pod.
struct HookSight {
  bool succeeded = false;
  bool failed = false;   // Of its own doing, not by its deadline.
  bool ended = false;    // Its deadline has passed, or someone has deleted it.
  bool ran = false;      // At any time.
  std::string obstacle;  // What keeps its Pod from starting.
  std::chrono::milliseconds obstructed_for{};
  bool nodeless = false;
};

enum class HookOutcome : std::uint8_t { kWaiting, kSucceeded, kVeto, kUnrunnable };

// A hook that has ever run is never unrunnable, so no flag can skip it.
HookOutcome JudgeHook(const HookSight& sight);

// Whether whoever has to let an object go is able to.
enum class Controller : std::uint8_t { kRunning, kUnknown, kDown };

enum class Patience : std::uint8_t { kWait, kStop, kAbandon };

struct Stall {
  Controller controller = Controller::kUnknown;
  std::chrono::milliseconds idle{};  // Since anything last went.
  std::chrono::milliseconds left{};  // Of the teardown's time.
  bool may_abandon = false;
  bool abandoned_before = false;
};

// An object whose controller runs is never abandoned: its clean-up may be under way.
Patience JudgeStall(const Stall& stall);

}  // namespace belay::teardown
