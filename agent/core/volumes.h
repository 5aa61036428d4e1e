// Which volumes the trash catches, and what becomes of them there. docs/trash.md gives the reasons.
#pragma once

#include <absl/status/status.h>

#include "agent/model/snapshot.h"
#include "agent/model/volume.h"

namespace belay::core {

// How long the trash keeps the volumes of this release. Zero when it does not catch them.
Seconds RetentionOf(const ReleaseKey& key, const Settings& settings);

// When a volume in the trash is erased, or why it is not.
enum class Expiry : std::uint8_t {
  kCounting,
  kDue,
  kRetained,  // That reclaim policy is its owner's.
  kKept,      // It is marked helm.sh/resource-policy: keep.
  kDeleted,   // Its PersistentVolume has gone, and the journal has a copy.
  // The rest need a person.
  kInherited,
  kChanged,
  kShared,
  kWanted,
  kClockUnsound,
};
std::string_view ToString(Expiry expiry);

// A volume in the trash.
struct TrashItem {
  ReleaseKey release;
  TrashedVolume entry;  // With the time served so far, and the retention that holds now.
  std::optional<Volume> volume;
  std::string shared_with;  // Another PersistentVolume that needs the same disk.

  Expiry ExpiryAt(Time now) const;
  // The agent's downtime puts it off.
  Time Until(Time now) const;
  // Whether it should have expired, or never will although nobody meant that.
  bool IsStuck(Time now) const;
};
// A policy that has changed since can lengthen the volume's time, and cannot shorten it.
TrashItem ItemOf(const ReleaseSnapshot& snapshot, TrashedVolume entry, std::optional<Volume> volume);

// Whether erasing the disk of `volume` would take it from `other`.
bool NeedsDiskOf(const Volume& other, const Volume& volume);

// The release in whose trash the volume is, or would be.
ReleaseKey FiledUnder(const Volume& volume);
// The entry for a volume that has lost its claim, but for who deleted that and the copy.
TrashedVolume EntryFor(const Volume& volume, const Settings& settings, Time now);

struct VolumeFacts {
  enum class Claim : std::uint8_t { kGone, kGoing, kLive };

  Claim claim = Claim::kGone;      // The one that the volume is bound to, by its UID.
  std::optional<VolumeMark> mark;  // What that claim's release calls for.
  bool ruled_out = false;          // A policy has turned the trash off for the claim.
  bool judged = true;              // False while the ledgers have yet to learn of the claim.
  std::optional<TrashItem> item;
  bool holds_unjudged = false;
  bool restoring = false;  // A restore of its release is running.
};

// The most urgent first.
enum class VolumeWork : std::uint8_t {
  kTakeOver,  // Journal it, and set Retain unless it is being deleted.
  kMark,
  kHandBack,  // A restore has bound it: it gets its reclaim policy back.
  kGiveUp,    // Someone else has claimed it: it stays Retain.
  kInherit,   // Journal a volume that is in the trash already.
  kForget,    // Drop the journal's entry.
  kUnmark,
  kFree,
  kNone,
};
VolumeWork JudgeVolume(const Volume& volume, const VolumeFacts& facts, Time now);
// Whether a person's word to erase `planned` holds for it as it is now. The controller manager's own changes,
// and a takeover, do not void that word.
absl::Status CheckIsAsPlanned(const Volume& planned, const Volume& volume);
// Whether the entry stands for nothing that is in its release's trash, or on its way there.
bool IsObsolete(const TrashItem& item, bool holds_unjudged);

}  // namespace belay::core
