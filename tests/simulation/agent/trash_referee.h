// Judges the trash's invariants from what became of each disk. Like Referee, it asks the agent nothing.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "agent/base/scheduler.h"
#include "tests/simulation/agent/storage.h"

namespace belay::simulation {

inline constexpr Seconds kUsualRetention = std::chrono::days(3);

class TrashReferee {
 public:
  explicit TrashReferee(World& world) : world_(world) {}

  // What people do.
  void RetentionSet(Seconds retention) { retentions_.push_back(retention); }
  void OwnerRetains(const PersistentVolume& volume) { Note(disks_[volume.disk].retained, volume); }
  void OwnerKeeps(const PersistentVolume& volume) { Note(disks_[volume.disk].kept, volume); }
  void ClaimingAgain(const PersistentVolume& volume);
  // A yes to the plan that is being shown covers what the disk holds now.
  int TenureOf(const PersistentVolume& volume) { return disks_[volume.disk].tenure; }
  void Emptying(int disk, int tenure) { disks_[disk].emptied = tenure; }
  void Restoring(Part claim);
  void Displaced(int claim_uid);
  void Remade(const PersistentVolume& volume) { disks_[volume.disk].restoring = true; }
  void RestoreReturned() { being_restored_ = kPartCount; }

  // What the cluster does.
  void Bound(const PersistentVolume& volume);
  void ClaimGoing(const PersistentVolume& volume);
  void ClaimLost(const PersistentVolume& volume);
  void Held(const PersistentVolume& volume);
  void Patched(const PersistentVolume& before, const PersistentVolume& after);
  void Erased(const PersistentVolume& volume);

  // What happens to the agent.
  void CommitFailed() { commit_failed_ = true; }
  void AgentCrashed();
  void JournalLost();

  // A volume without a claim that the agent has yet to take over, or that is to expire, or null.
  const PersistentVolume* Outstanding() const;
  // Of the disks that have been promised more than `least` from now. Empty if there is none.
  std::optional<Clock::duration> ShortestTimeLeft(Clock::duration least) const;
  // Every retention has passed, in calm.
  void JudgeEnd();

 private:
  // Made when a marked volume's claim is deleted.
  struct Promise {
    Seconds retention{};
    bool may_be_unmarked = false;  // While the claim lived, the trash was off for it.
  };

  // An owner's Retain, or keep mark.
  struct Wish {
    bool Covers(const PersistentVolume& volume) const { return for_disk || uids.contains(volume.uid); }
    bool made() const { return !uids.empty(); }

    std::set<int> uids;  // Of the PersistentVolumes that have borne it.
    // One bore it while it had a claim. A later wish goes with its PersistentVolume, if that is deleted.
    bool for_disk = false;
  };

  struct Fate {
    int tenure = 0;  // How often it has been bound.
    // Into `retentions_`: the oldest that the agent can still go by, as its marks show.
    std::size_t oldest_retention = 0;
    std::optional<Promise> promise;
    std::optional<Clock::time_point> lost;
    bool held = false;
    Wish retained;
    Wish kept;
    bool claimed_again = false;
    bool claimed_in_restore = false;
    int emptied = 0;          // The tenure whose data a person has agreed to erase.
    int seen_by_restore = 0;  // The tenure in which a restore last began.
    int displaced = 0;        // The tenure that a restore has ended.
    // The agent leaves these to a person.
    bool unjournaled = false;
    bool restoring = false;
  };

  void Note(Wish& wish, const PersistentVolume& volume) const;

  World& world_;
  std::map<int, Fate> disks_;
  std::vector<Seconds> retentions_ = {kUsualRetention};  // Every one that a policy has set. Zero is off.
  Part being_restored_ = kPartCount;
  bool commit_failed_ = false;
};

}  // namespace belay::simulation
