// Which of a journal's backups are pruned, and which one a restore takes.
#pragma once

#include "agent/model/common.h"

namespace belay::core {

// All but the size is in its name: CLUSTER/TIME.JOURNAL.whole|partial[.LABEL].belay
struct Backup {
  std::string cluster;  // The UID of kube-system, which no two clusters share whatever their settings.
  std::string journal;  // The first digits of its id.
  std::string label;
  Time time{};
  bool partial = false;  // Its journal followed a lost one, and had not been restored yet.
  std::int64_t bytes = 0;

  bool SharesJournalWith(const Backup& other) const {
    return cluster == other.cluster && journal == other.journal;
  }
  bool operator==(const Backup&) const = default;
};

// In each of these, `stored` is sorted by time, and `own` stands for the present journal's next backup.

// The newest of the present journal.
std::optional<Backup> NewestOwnBackup(const std::vector<Backup>& stored, const Backup& own);

// The newest whole backup of another journal of this cluster or, with none, the newest partial one. The
// present journal's own have nothing that it lacks.
std::optional<Backup> BackupToRestore(const std::vector<Backup>& stored, const Backup& own);

// Whether an earlier journal has left backups, and the present one has never been known to be whole.
bool AwaitsRestore(const std::vector<Backup>& stored, const Backup& own);

// Whether restoring `restored` gives the present journal what it was waiting for.
bool MakesWhole(const std::vector<Backup>& stored, const Backup& own, const Backup& restored);

// The newest backup of each further earlier journal, if it is newer than `restored`.
std::vector<Backup> BackupsPassedOver(const std::vector<Backup>& stored, const Backup& own,
                                      const Backup& restored);

// What goes once `own` is stored, so that `keep` are left with it. A journal prunes only what it wrote
// itself: an empty one cannot push out its predecessor's backups.
std::vector<Backup> BackupsToPrune(const std::vector<Backup>& stored, const Backup& own, int keep);

}  // namespace belay::core
