// The journal's entries for the volumes in the trash, and the clock that counts their time. Thread-safe.
#pragma once

#include "agent/core/volumes.h"
#include "agent/runtime/inventory.h"
#include "agent/trash/deletion_log.h"
#include "agent/trash/running_restores.h"
#include "agent/trash/volume_cache.h"

namespace belay::trash {

class Entries {
 public:
  Entries(runtime::Inventory& inventory, const VolumeCache& volumes, const DeletionLog& deletions,
          const RunningRestores& restores)
      : inventory_(inventory), volumes_(volumes), deletions_(deletions), restores_(restores) {}

  // These read memory alone.
  core::TrashItem ItemOf(const ReleaseSnapshot& snapshot, TrashedVolume entry) const;
  std::vector<core::TrashItem> ItemsOf(const ReleaseKey& key) const;
  std::vector<core::TrashItem> AllItems() const;

  // Journals a volume that has lost its claim, with a copy of its `object`.
  TrashedVolume Add(const ReleaseKey& key, const Volume& volume, const json& object);
  // Journals what has changed of each volume, and drops the entries that stand for none. Returns how soon
  // time alone calls for another look, if it ever does. Without `awaits_expiry`, one that is due is left out
  // of that.
  std::optional<Seconds> Update(bool holds_unjudged, bool awaits_expiry);

 private:
  // When this process first saw an entry, and what that had served by then.
  struct Stay {
    std::string claim_uid;
    Clock::time_point since;
    Seconds served{};
  };

  void Attribute(const ReleaseSnapshot& snapshot, TrashedVolume& entry) const;

  runtime::Inventory& inventory_;
  const VolumeCache& volumes_;
  const DeletionLog& deletions_;
  const RunningRestores& restores_;
  mutable Mutex mutex_;
  mutable std::map<std::string, Stay> stays_ ABSL_GUARDED_BY(mutex_);  // By the volume's UID.
};

}  // namespace belay::trash
