// Why the guard refuses a request.
#pragma once

#include "agent/model/release.h"

namespace belay {

struct Denial {
  enum class Reason : std::uint8_t {
    kUninstall,
    kHeldOff,  // belay tears the release down itself.
    kDropsData,
    kIsData,
    kHoldsData,
    kCascade,
    kOutOfOrder,  // belay is removing a tracked release in order.
    kRecyclesData,
    kMarkedKeep,  // Only a permit that names it will do.
    kStillNeeded,
    kInstallsOver,
    // Helm is told that these two are not found, so that it finishes without them.
    kAdopted,
    kKept,
  };
  struct Object {
    ObjectRef ref;
    std::optional<int> instances;
  };

  Reason reason = Reason::kUninstall;
  ReleaseKey release;
  Level level = Level::kObserved;
  std::vector<Object> objects;      // Those at risk.
  std::optional<ObjectRef> source;  // The engine's object, if it tracks the one in the request.
  bool audited = false;             // The guard is not enforcing, so the request passes.
  bool journal_failing = false;
  std::optional<ReleaseKey> owner;  // The release that the object's marks name, if it is another.
  std::vector<ObjectRef> kept;      // What the objects would take along that is marked keep.
  std::string keep_label;           // As in Tracking.
  std::string keep_annotation;

  bool leaves_object() const { return reason == Reason::kAdopted || reason == Reason::kKept; }
};

// Such as "uninstall release shop/db".
std::string ActionOf(const Denial& denial);
// What ToString says after the action.
std::string GroundsOf(const Denial& denial);
// One line, which ends with the ways on, from the safest to the most destructive. Constant for a given case,
// since engines retry at once when an error's text changes.
std::string ToString(const Denial& denial);
// The command that keeps the objects and lets the rest go on. Empty when there is none.
std::string KeepCommand(const Denial& denial);
// "belay permit NAME -n NAMESPACE --for 10m"
std::string PermitCommand(const ReleaseKey& key);

}  // namespace belay
