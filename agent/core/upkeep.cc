// Journals permits, keeps their status true, and takes up the removals that nobody announced.
#include "agent/core/classify.h"
#include "agent/core/engine.h"
#include "agent/core/transition.h"

namespace belay::core {
namespace {

constexpr Seconds kLookForLapse{31};
// A permit can run for longer than a steady clock can count.
constexpr Seconds kLongestTimer = std::chrono::days(1);

// When an uninstall that belay did not see begin was last at work, as far as the cluster shows.
std::optional<Time> UnseenUninstall(const ReleaseSnapshot& snapshot, std::optional<Time> record_modified) {
  const Release& release = *snapshot.release;
  const Revision* newest = release.Newest();
  if (release.removal || release.revisions.empty()) return std::nullopt;
  if (!release.HasRecords()) return release.changed;
  // A later revision, even one that is lost by now, shows that the uninstall was given up.
  if (newest != &release.revisions.back() || !IsUninstall(newest->record.status)) return std::nullopt;
  return record_modified.value_or(snapshot.now);
}

// The permit under which that uninstall ran.
std::optional<Authority> UnseenPermit(ReleaseSnapshot snapshot, std::optional<Time> record_modified) {
  const std::optional<Time> when = UnseenUninstall(snapshot, record_modified);
  if (!when) return std::nullopt;
  snapshot.now = *when;
  const Permit* permit = ReleasePermit(snapshot);
  // A permit made after the records went is for what they left, and says nothing of their loss.
  if (permit == nullptr || permit->created > *when) return std::nullopt;
  return Authority{Authority::Kind::kPermit, permit->name};
}

bool IsNewlySpent(const Permit& permit, const Release& release) {
  return !permit.spent && release.removal &&
         release.removal->authority == Authority{Authority::Kind::kPermit, permit.name};
}

bool HasLapsed(const ReleaseSnapshot& snapshot) {
  return snapshot.release->removal && !RemovalHolds(snapshot);
}

bool IsRemovalRevoked(const ReleaseSnapshot& snapshot) {
  return std::ranges::any_of(snapshot.permits, [&](const Permit& permit) {
    return permit.revoked && HasOpenRemoval(permit, *snapshot.release);
  });
}

const Permit* WithStaleStatus(const ReleaseSnapshot& snapshot) {
  const Permit* fresh = FindBy(snapshot.permits, &Permit::journaled, false);
  return fresh != nullptr ? fresh : FindIf(snapshot.permits, [&](const Permit& permit) {
    return permit.shown != StateOf(permit, snapshot) || permit.shown_expiry != permit.expires;
  });
}

bool NeedsUpkeep(const ReleaseSnapshot& snapshot, const SeenPermits& seen) {
  return HasLapsed(snapshot) || UnseenEngineRemoval(snapshot) || IsRemovalRevoked(snapshot) ||
         NextPermitNote(snapshot, seen) || WithStaleStatus(snapshot) != nullptr ||
         std::ranges::any_of(snapshot.permits, [&](const Permit& permit) {
           return IsNewlySpent(permit, *snapshot.release) || (!permit.spent && UnseenUninstall(snapshot, {}));
         });
}

// Acknowledges the permit too, if that is still to do. The journal has it by now.
void ShowState(Transition& t, const ReleaseSnapshot& snapshot, const Permit& permit) {
  effect::UpdatePermit update{
      .id = t.state.upkeep.task, .permit = permit, .state = StateOf(permit, snapshot)};
  if (!permit.journaled) update.bound_to = permit.install;
  t.state.showing_state = permit.journaled;
  if (update.state != PermitState::kRevoked) {
    t.effects.emplace_back(std::move(update));
    return;
  }
  // Whoever reads "Revoked" can rely on the admission policy too.
  t.effects.emplace_back(effect::SettlePolicy{update.id});
  t.state.acknowledgement = std::move(update);
}

// Starts the first thing that is due, and returns whether there was one.
bool StartUpkeep(Transition& t, const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Id task = t.state.upkeep.task = t.NewId();
  const auto permit = [&](auto is_due) { return FindIf(snapshot.permits, is_due); };
  std::optional<decision::NotePermit> step = NextPermitNote(snapshot, t.state.seen_permits);
  if (HasLapsed(snapshot)) {
    t.Decide(task,
             decision::EndRemoval{IsUninstall(release.Status()) ? "it took too long" : "it never began"});
  } else if (IsRemovalRevoked(snapshot)) {
    t.Decide(task, decision::EndRemoval{"its permit was revoked"});
  } else if (step && !step->note.expired) {  // NOLINT(bugprone-branch-clone): the order matters.
    // An expiry waits, since an uninstall may have used the permit in time while no agent ran.
    t.Decide(task, *std::move(step));
  } else if (auto permitted = UnseenPermit(snapshot, t.state.record_modified)) {
    t.Decide(task, decision::Authorize{VersionOf(release), std::move(permitted)});
  } else if (const Permit* spent = permit([&](const Permit& each) { return IsNewlySpent(each, release); })) {
    t.effects.emplace_back(
        effect::UpdatePermit{task, *spent, std::nullopt, release.removal->began, true, PermitState::kUsed});
  } else if (auto meant = UnseenEngineRemoval(snapshot)) {
    const std::string who = meant->kind == Authority::Kind::kEngineLeft ? snapshot.desired.engine : "";
    t.Decide(task, decision::Authorize{VersionOf(release), std::move(meant), who});
  } else if (step) {
    t.Decide(task, *std::move(step));
  } else if (const Permit* stale = WithStaleStatus(snapshot)) {
    ShowState(t, snapshot, *stale);
  } else {
    return false;
  }
  return true;
}

// Notes which permits exist, and has upkeep look again when the first of them expires.
void FollowPermits(Transition& t, const ReleaseSnapshot& snapshot) {
  ReleaseState& state = t.state;
  std::erase_if(state.seen_permits, [&](const auto& seen) {
    const PermitNote* note = FindBy(snapshot.release->permits, &PermitNote::uid, seen.first);
    return (note == nullptr || note->HasEnded()) &&
           FindBy(snapshot.permits, &Permit::uid, seen.first) == nullptr;
  });
  Time due = Time::max();
  for (const Permit& permit : snapshot.permits) {
    state.seen_permits.try_emplace(permit.uid);
    if (!permit.spent && !permit.revoked && permit.expires > t.now)
      due = std::min({due, permit.expires, t.now + kLongestTimer});
  }
  if (due == Time::max() || (state.expiry_timer != 0 && state.expiry_due <= due)) return;
  state.expiry_due = due;
  state.expiry_timer = t.SetTimer(due - t.now);
}

void EndUpkeep(Transition& t, const absl::Status& status) {
  Routine& upkeep = t.state.upkeep;
  upkeep.stage = Routine::Stage::kIdle;
  upkeep.due |= !status.ok();
  if (status.ok()) {
    upkeep.retry = {};
  } else {
    t.BackOff(upkeep.retry);
  }
  const bool harmless = std::exchange(t.state.showing_state, false);
  for (const Id id : std::exchange(t.state.awaiting_upkeep, {}))
    t.effects.emplace_back(effect::Reply{id, harmless ? absl::OkStatus() : status});
}

}  // namespace

void AdvanceUpkeep(Transition& t) {
  ReleaseState& state = t.state;
  Routine& upkeep = state.upkeep;
  if (state.cluster->role == ClusterState::Role::kCommandLine) return;
  if (upkeep.stage == Routine::Stage::kReading && t.HasEnded(upkeep.awaited)) {
    // Only an engine's word on a release with no records needs the engine.
    if (!t.release().HasRecords() && !t.release().removal && !t.AwaitFresh(upkeep.awaited)) return;
    const absl::Status read = t.OwnReadStatus();
    upkeep.due = false;
    upkeep.stage = Routine::Stage::kActing;
    const ReleaseSnapshot snapshot = t.Snapshot(upkeep.awaited);
    FollowPermits(t, snapshot);
    if (!read.ok() || !StartUpkeep(t, snapshot)) EndUpkeep(t, read);
  }
  if (upkeep.stage != Routine::Stage::kIdle || upkeep.retry.timer != 0) return;
  if (std::exchange(upkeep.due, false)) {
    const ReleaseSnapshot snapshot = t.Snapshot();
    FollowPermits(t, snapshot);
    if (NeedsUpkeep(snapshot, state.seen_permits)) {
      // A permit must bind to what is installed now, which the watch may not have brought yet.
      upkeep.awaited = t.WantRelease();
      upkeep.stage = Routine::Stage::kReading;
      return;
    }
    EndUpkeep(t, absl::OkStatus());
  }
  const Release& release = t.release();
  if (state.lapse_timer != 0 || !release.removal || release.Newest() == nullptr) return;
  const bool cleans_up = release.removal->authority.kind == Authority::Kind::kFailedInstall &&
                         release.Status() == HelmStatus::kUninstalling;
  if (cleans_up || !IsUninstall(release.Status())) state.lapse_timer = t.SetTimer(kLookForLapse);
}

void OnUpkeepDone(Transition& t, const absl::Status& status) {
  std::optional<effect::UpdatePermit> update = std::exchange(t.state.acknowledgement, std::nullopt);
  if (!status.ok()) return EndUpkeep(t, status);
  if (update) {
    t.effects.emplace_back(*std::move(update));
    return;
  }
  t.state.showing_state = false;
  t.state.upkeep.stage = Routine::Stage::kIdle;
  t.state.upkeep.due = true;
}

}  // namespace belay::core
