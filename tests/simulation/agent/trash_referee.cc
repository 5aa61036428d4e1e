#include "tests/simulation/agent/trash_referee.h"

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

void TrashReferee::Note(Wish& wish, const PersistentVolume& volume) const {
  wish.uids.insert(volume.uid);
  wish.for_disk |= world_.storage.HasClaim(volume) && volume.label() != "trashed";
}

void TrashReferee::ClaimingAgain(const PersistentVolume& volume) {
  Fate& fate = disks_[volume.disk];
  // One that only the hold has kept, or that a restore was to bind, goes back to its ordinary life.
  fate.claimed_again |= volume.label() == "trashed" && !fate.restoring;
  fate.claimed_in_restore = volume.label() == "trashed" && fate.restoring;
  world_.Count(Seen::kVolumeClaimedAgain);
}

void TrashReferee::Restoring(Part claim) {
  being_restored_ = claim;
  for (const auto& [name, volume] : world_.storage.volumes()) {
    if (volume.claim != claim) continue;
    Fate& fate = disks_[volume.disk];
    fate.seen_by_restore = fate.tenure;
    fate.restoring |= fate.lost || volume.label() == "trashed";
  }
}

void TrashReferee::Displaced(int claim_uid) {
  for (const auto& [name, volume] : world_.storage.volumes()) {
    Fate& fate = disks_[volume.disk];
    // One that was bound after the restore began is empty.
    if (volume.claim_uid != claim_uid || fate.seen_by_restore != fate.tenure) continue;
    fate.displaced = fate.tenure;
    if (volume.label() != "trashed") fate.restoring = false;
    world_.Count(Seen::kVolumeDisplaced);
  }
}

void TrashReferee::Bound(const PersistentVolume& volume) {
  Fate& fate = disks_[volume.disk];
  ++fate.tenure;
  fate.promise.reset();
  fate.lost.reset();
  fate.held = false;
}

void TrashReferee::ClaimGoing(const PersistentVolume& volume) {
  Fate& fate = disks_[volume.disk];
  if (fate.promise || (volume.label() != "marked" && volume.label() != "trashed")) return;
  // A mark is for one claim.
  Promise promise{kUsualRetention,
                  volume.Annotation("belay.dev/claim-uid") != std::to_string(volume.claim_uid)};
  for (const Seconds time : std::span(retentions_).subspan(fate.oldest_retention)) {
    promise.may_be_unmarked |= time == Seconds();
    if (time != Seconds()) promise.retention = std::min(promise.retention, time);
  }
  fate.promise = promise;
}

void TrashReferee::ClaimLost(const PersistentVolume& volume) {
  ClaimGoing(volume);
  Fate& fate = disks_[volume.disk];
  fate.lost = Clock::now();
  fate.restoring |= volume.claim == being_restored_ && fate.displaced != fate.tenure;
  if (!fate.promise) return;
  world_.Count(Seen::kMarkedLost);
  if (!world_.agent.up()) world_.Count(Seen::kMarkedLostWithNoAgent);
  if (world_.cluster.glass_broken) world_.Count(Seen::kMarkedLostWithNoGuard);
  if (volume.terminating) world_.Count(Seen::kMarkedLostWhileDeleted);
}

void TrashReferee::Held(const PersistentVolume& volume) {
  if (std::exchange(disks_[volume.disk].held, true)) return;
  world_.Say("the hold refuses to release {}", volume.name);
  world_.Count(volume.label().empty() ? Seen::kUnjudgedHeld : Seen::kVolumeHeld);
}

void TrashReferee::Patched(const PersistentVolume& before, const PersistentVolume& after) {
  Fate& fate = disks_[after.disk];
  const std::string_view label = after.label();
  if (label == "marked") {
    const Seconds time =
        ParseDuration(std::string(after.Annotation("belay.dev/keep-for"))).value_or(Seconds());
    const auto times = std::span(retentions_).subspan(fate.oldest_retention);
    if (const auto found = std::ranges::find(times, time); found != times.end())
      fate.oldest_retention += found - times.begin();
  }
  if (label == before.label()) return;
  if (label == "trashed") {
    world_.Count(Seen::kVolumeTakenOver);
  } else if (label == "marked" && before.label() == "trashed") {
    world_.Count(after.retained() ? Seen::kVolumeGivenUp : Seen::kVolumeRestored);
    // A restore that someone asked for puts the volume back to its ordinary life.
    if (!after.retained() && fate.restoring) fate.claimed_again = false;
    // The restore may have been for another volume of that claim.
    fate.claimed_again |= std::exchange(fate.claimed_in_restore, false) && after.retained();
    if (!after.retained()) fate.restoring = fate.unjournaled = false;
  } else if (label == "marked") {
    world_.Count(Seen::kVolumeMarked);
  } else if (before.label() == "marked") {
    world_.Count(Seen::kVolumeUnmarked);
    if (fate.promise && fate.promise->may_be_unmarked) fate.promise.reset();
  }
}

void TrashReferee::Erased(const PersistentVolume& volume) {
  const Fate& fate = disks_[volume.disk];
  const auto fail = [&](std::string_view why) {
    world_.referee.Fail(Invariant::kTrashKeeps,
                        fmt::format("the disk of {} was erased, {}", volume.name, why));
  };
  if (fate.retained.Covers(volume)) return fail("though its owner had set Retain");
  if (!fate.lost) return fail("though it has a claim");
  if (fate.emptied == fate.tenure) return world_.Count(Seen::kErasedOnRequest);
  // Only the trash heeds that mark.
  if (fate.kept.Covers(volume) && volume.label() == "freed") return fail("though it is marked keep");
  if (fate.claimed_again) return fail("though someone had claimed it again");
  if (!fate.promise && fate.displaced == fate.tenure) return fail("though a restore had moved it aside");
  if (!fate.promise) return world_.Count(Seen::kErasedUnmarked);
  const auto served = std::chrono::floor<Seconds>(Clock::now() - *fate.lost);
  if (served < fate.promise->retention)
    return fail(fmt::format("after {} of its {} s", served.count(), fate.promise->retention.count()));
  world_.Count(Seen::kErasedInTime);
  if (fate.retained.made() || fate.kept.made()) world_.Count(Seen::kErasedAfterRemaking);
  if (world_.scheduler.wall_offset() != Seconds()) world_.Count(Seen::kErasedAfterJump);
}

void TrashReferee::AgentCrashed() {
  if (std::exchange(commit_failed_, false)) JournalLost();
}

void TrashReferee::JournalLost() {
  for (const auto& [name, volume] : world_.storage.volumes())
    disks_[volume.disk].unjournaled |= volume.label() == "trashed";
}

const PersistentVolume* TrashReferee::Outstanding() const {
  for (const auto& [name, volume] : world_.storage.volumes()) {
    const Fate& fate = disks_.at(volume.disk);
    if (!fate.lost || volume.claim_uid == 0) continue;
    const bool stays =
        fate.retained.made() || fate.kept.made() || fate.claimed_again || fate.unjournaled || fate.restoring;
    if (!stays || volume.label() == "marked") return &volume;
  }
  return nullptr;
}

std::optional<Clock::duration> TrashReferee::ShortestTimeLeft(Clock::duration least) const {
  std::optional<Clock::duration> shortest;
  for (const auto& [name, volume] : world_.storage.volumes()) {
    const Fate& fate = disks_.at(volume.disk);
    if (!fate.lost || !fate.promise) continue;
    const Clock::duration left = *fate.lost + fate.promise->retention - Clock::now();
    if (left > least) shortest = std::min(left, shortest.value_or(left));
  }
  return shortest;
}

void TrashReferee::JudgeEnd() {
  if (const PersistentVolume* volume = Outstanding()) {
    return world_.referee.Fail(Invariant::kTrashEmpties,
                               fmt::format("{} is still \"{}\"", volume->name, volume->label()));
  }
  for (const auto& [name, volume] : world_.storage.volumes()) {
    const Fate& fate = disks_.at(volume.disk);
    if (fate.lost && fate.retained.made()) world_.Count(Seen::kSparedForOwner);
    if (fate.lost && fate.unjournaled) world_.Count(Seen::kSparedUnjournaled);
  }
}

}  // namespace belay::simulation
