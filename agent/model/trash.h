// What the journal keeps so that a release can be had back: its volumes in the trash, and copies of objects.
#pragma once

#include "agent/model/object.h"

namespace belay {

inline constexpr Seconds kDefaultRetention = std::chrono::days(3);
// The name, in its claim's namespace, under which a volume is filed whose release is not known.
inline constexpr const char* kUnjudged = "unjudged";

// The journal's entry for a volume that has lost its claim.
struct TrashedVolume {
  std::string name;
  std::string uid;
  Sighting claim;
  std::string namespace_uid;  // As in VolumeMark.
  std::string size;
  Time time{};
  bool retained = false;  // Its own reclaim policy is Retain.
  bool freed = false;     // belay has begun to have it erased.
  std::string who;        // Empty when the deletion was not seen.
  bool permitted = false;
  Seconds retention{};
  Seconds served{};          // How long an agent has had it in the trash, by a clock that cannot jump.
  std::string body_id;       // The copy of the PersistentVolume.
  bool inherited = false;    // Another journal's agent took it over, so it never expires.
  bool wanted = false;       // The unfinished restore is to bind it.
  bool passed_over = false;  // A restore has left it, or put it here. The next takes it only if told to.
  bool keep = false;         // It was last seen marked helm.sh/resource-policy: keep.

  bool operator==(const TrashedVolume&) const = default;
};

// One version of an object that no manifest can rebuild.
struct Copy {
  enum class Role : std::uint8_t {
    kData,
    kNamespace,
    kSecret,
    kNearbySecret,  // Nothing ties it to the release but its namespace.
    kInstance,      // Of one of the release's CRDs.
  };

  ObjectRef ref;
  Role role = Role::kData;
  std::string uid;
  std::string resource_version;
  std::string body_id;
  std::vector<ObjectRef> holders;  // For a claim: the custom resources above it.
  // Numbers of restore points: the first that has it, the first that does not, and the first at which its
  // object had gone. The last two are 0 until then.
  int since = 0;
  int until = 0;
  int gone_at = 0;
  std::optional<Time>
      stale;  // When its object was found gone, or an instance, which is not watched, was read.
  std::string namespace_uid;  // For an instance, whose Namespace may not be the release's.

  bool IsIn(int point) const { return since <= point && (until == 0 || point < until); }
  bool operator==(const Copy&) const = default;
};

inline std::string_view ToString(Copy::Role role) {
  constexpr std::array<std::string_view, 5> kNames = {"data", "namespace", "secret", "nearby-secret",
                                                      "instance"};
  return kNames.at(static_cast<std::size_t>(role));
}

// The release at one time. The newest point follows the cluster, and a loss ends it.
struct RestorePoint {
  int number = 1;
  std::optional<Time> ended;
  std::string install;
  int revision = 0;     // The last good one, if there is any.
  std::string body_id;  // Of its record, which stays however many revisions follow.
  bool passed_over = false;

  bool operator==(const RestorePoint&) const = default;
};

// What a restore is to bring back.
struct RestoreScope {
  std::vector<ObjectRef> objects;  // Empty for the whole release. An empty group or namespace matches any.
  std::string from;                // A volume that went in the loss to undo. Empty for the latest.
  bool undo = false;               // Go back to before the last restore, finished or not.

  bool operator==(const RestoreScope&) const = default;
};

// A restore that has begun and not finished.
struct Restore {
  RestoreScope scope;
  int point = 0;  // 0 when the journal has no copies.
  bool replaces_secrets = false;
  Time began{};
  std::vector<std::string> displaced;  // The UIDs of the claims and resources that were in its way.
  int first_point = 0;                 // The points from this one on are of its making.
  std::string deployed;                // The UID of the record that was deployed when it began.

  bool operator==(const Restore&) const = default;
};

struct Trash {
  std::vector<TrashedVolume> volumes;  // Oldest first, as are the points.
  std::vector<RestorePoint> points;
  std::vector<Copy> copies;
  std::optional<Restore> restore;
  int restored_point = 0;       // That of the last restore to finish.
  std::optional<Restore> undo;  // What would take the last restore back, if a release was there before it.
  std::string field_manager;  // Under which Helm, or an engine, was last seen to write the release's objects.
  // Claims that a restore has left with no owner, for an operator to adopt. They are the release's meanwhile.
  std::vector<Sighting> orphans;

  bool operator==(const Trash&) const = default;
};

}  // namespace belay
