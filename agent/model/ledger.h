// What a release has now, beyond what its newest manifest asks for.
#pragma once

#include "agent/model/object.h"

namespace belay {

// What ties an object to a release. Its records name the first three.
enum class Origin : std::uint8_t {
  kManifest,
  kHook,
  kCrdFolder,
  kMadeByHook,
  kClaimTemplate,  // One of the release's StatefulSets made it.
  kOwner,          // One of the release's resources owns it, directly or through a StatefulSet.
};
std::string_view ToString(Origin origin);
inline bool IsListed(Origin origin) { return origin <= Origin::kCrdFolder; }

// What was last seen under an object's name.
enum class Existence : std::uint8_t { kUnknown, kLive, kGone, kForeign };
std::string_view ToString(Existence existence);

// The claims that an object's deletion can delete, as last seen.
struct TakenClaims {
  std::vector<ObjectRef> refs;
  std::optional<Time> oldest;  // When the first of them was created.
  int revision = 0;            // The release's newest at the time.

  bool operator==(const TakenClaims&) const = default;
};

// An object that holds data. A manifest that drops it does not remove the entry.
struct DataObject {
  ObjectRef ref;
  Origin origin = Origin::kManifest;
  int since_revision = 0;  // The first to list it.
  Existence existence = Existence::kUnknown;
  std::string uid;           // Of the last object of this name that was the release's.
  std::string volume;        // The PersistentVolume that is bound to a claim.
  bool keep = false;         // A claim or crds/ CRD is marked keep, or it would take such a claim along.
  bool scaled_away = false;  // Its StatefulSet no longer has that replica.
  bool may_go = false;       // The guard has let its deletion pass, or the garbage collector may take it.
  bool by_default = false;   // Only the default policy makes it data.
  bool read_keep = false;    // It is no claim, and was marked keep when it was last read.
  std::optional<TakenClaims> takes;

  // Operators and administrators delete the others as a matter of routine.
  bool IsGuarded() const { return origin != Origin::kOwner && !scaled_away; }
  bool MayExist() const { return existence == Existence::kUnknown || existence == Existence::kLive; }

  bool operator==(const DataObject&) const = default;
};

// An object that an earlier revision listed, failed or pruned ones included, and that may still exist.
struct FormerObject {
  ObjectRef ref;
  Origin origin = Origin::kManifest;
  bool keep = false;     // As that revision had it.
  bool sighted = false;  // It outlasted the revision that dropped it.

  bool operator==(const FormerObject&) const = default;
};

struct Ledger {
  std::vector<DataObject> data;
  std::vector<FormerObject> former;
  std::vector<Sighting> sightings;      // Live objects whose marks were seen to name the release.
  std::vector<Sighting> made_by_hooks;  // What its hook Jobs created, oldest first.
  std::vector<ObjectRef> missing;       // What the newest manifest lists and the cluster lacks. Sorted.
  bool held_data = false;               // The release's level rests on data that it has or had.

  bool operator==(const Ledger&) const = default;
};

}  // namespace belay
