// A PersistentVolume, with what belay has written on it.
#pragma once

#include "agent/model/object.h"

namespace belay {

// The value of the label belay.dev/trash.
enum class TrashLabel : std::uint8_t {
  kNone,
  kMarked,   // The admission policy holds it if it loses its claim.
  kTrashed,  // It has lost its claim, and the agent has taken it over.
  kFreed,    // It has left the trash, for its provisioner to erase.
  kExempt,   // It is not for the trash. Only written while unjudged volumes are held.
};

struct VolumeMark {
  ReleaseKey release;
  std::string claim_uid;
  std::string namespace_uid;  // Of the claim. Empty when it is not known.
  Seconds retention{};

  bool operator==(const VolumeMark&) const = default;
};

struct Volume {
  enum class Phase : std::uint8_t { kUnbound, kBound, kReleased };  // Failed counts as Released.

  std::string name;
  std::string uid;
  std::string resource_version;
  Sighting claim;  // spec.claimRef. The UID is empty until it has been bound.
  Phase phase = Phase::kUnbound;
  std::string reclaim_policy;
  std::string size;      // Such as "8Gi".
  std::size_t disk = 0;  // A hash of what names its disk in the storage system. 0 when nothing does.
  bool terminating = false;
  bool keep = false;  // helm.sh/resource-policy: keep
  TrashLabel label = TrashLabel::kNone;
  VolumeMark mark;
  std::string former_policy;  // Its reclaim policy when it went to the trash.
  Time trashed{};

  // The reclaim policy that its owner gave it.
  const std::string& own_policy() const { return former_policy.empty() ? reclaim_policy : former_policy; }
  bool retained() const { return reclaim_policy == "Retain"; }
  // Whether only the admission policy keeps it, once its claim has gone.
  bool needs_hold() const { return !retained() && phase != Phase::kReleased; }
  ObjectRef ref() const { return {"", "PersistentVolume", "", name}; }
};

}  // namespace belay
