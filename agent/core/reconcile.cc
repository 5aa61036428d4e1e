// Chooses what the agent does to a release unasked, and when.
#include "agent/core/chores.h"
#include "agent/core/holds.h"
#include "agent/core/recover.h"
#include "agent/core/tracked.h"
#include "agent/core/transition.h"

namespace belay::core {
namespace {

// Helm passes through states that look stuck, such as two deployed revisions, for a few requests.
constexpr Milliseconds kSettlingTime{200};
// A teardown's plan reads much of the cluster.
constexpr Seconds kPauseAfterTeardown{20};
constexpr Seconds kPauseAfterRefusal{120};

Work LeavingWork(const ReleaseState& state, const ReleaseSnapshot& snapshot) {
  const std::optional<Removal>& removal = snapshot.release->removal;
  if (ChooseWayRound(snapshot) == WayRound::kSetAside && snapshot.settings.auto_repair &&
      state.cluster->enforcing)
    return Work::kSetAside;
  if (!IsLeaving(snapshot) || !UninstallConsent(snapshot) || !state.cluster->enforcing) return Work::kNone;
  if (const Work step = NextRemovalStep(snapshot); step != Work::kNone) return step;
  // Left to itself, the engine would try again only minutes after a refusal.
  const bool held = removal && (IsRemovedInOrder(snapshot) || removal->covers_data);
  return held && !state.work.engine_resumed ? Work::kResumeEngine : Work::kNone;
}

// The release has made way for the one that its engine asks for in its place.
bool HasMadeWay(const ReleaseSnapshot& snapshot) {
  return snapshot.desired.successor && !snapshot.release->HasRecords();
}

Work DueWork(const ReleaseState& state, const ReleaseSnapshot& snapshot) {
  if (snapshot.release->tracking) return LeavingWork(state, snapshot);
  const Work chore = ChooseChore(snapshot);
  const bool enforcing = state.cluster->enforcing;
  if (HasMadeWay(snapshot) && snapshot.desired.gave_up && enforcing && !state.work.engine_resumed)
    return Work::kResumeEngine;
  if (chore == Work::kTearDown && enforcing) return Work::kTearDown;
  if (MayRepairUnasked(snapshot)) return Work::kRepair;
  if (chore == Work::kLetGo && enforcing) return Work::kLetGo;
  const bool untried =
      chore == Work::kRollBack && snapshot.release->Newest()->record.uid != state.work.rollback_tried;
  return untried ? Work::kRollBack : Work::kNone;
}

// How long `work` has yet to wait.
Milliseconds Delay(Transition& t, const ReleaseSnapshot& snapshot, Work work) {
  auto& memory = t.state.work;
  if (snapshot.release->tracking) {
    const bool unattended = snapshot.settings.teardown.unattended.value_or(false);
    if (std::exchange(memory.unattended, unattended) != unattended) memory.not_before = {};
    return work == Work::kTearDown ? std::max(memory.not_before - t.now, Seconds()) : Seconds();
  }
  if (work == Work::kRepair) return {};
  // The rest of a refused uninstall is refused by what the records say, so they must outlast it.
  if (!t.state.attempts.Idle(t.now)) return kSettlingTime;
  return QuietPeriod(snapshot, ChooseChore(snapshot));
}

void StartWork(Transition& t, ReleaseSnapshot snapshot) {
  ReleaseState& state = t.state;
  state.reconcile.stage = Routine::Stage::kActing;
  if (state.work.work == Work::kBeginRemoval) {
    t.Decide(state.reconcile.task = t.NewId(), decision::Authorize{.version = VersionOf(*snapshot.release),
                                                                   .who = snapshot.desired.engine,
                                                                   .engine = snapshot.desired});
    return;
  }
  if (state.work.work == Work::kRollBack) state.work.rollback_tried = snapshot.release->Newest()->record.uid;
  t.effects.emplace_back(
      effect::Perform{state.work.work, std::move(snapshot), state.cluster->enforcing, state.work.reported});
}

void LookAgain(Transition& t) {
  t.state.reconcile.stage = Routine::Stage::kPausing;
  t.state.work.settling = false;
  t.BackOff(t.state.reconcile.retry);
}

}  // namespace

void AdvanceReconcile(Transition& t) {
  using enum Routine::Stage;
  ReleaseState& state = t.state;
  Routine& routine = state.reconcile;
  if (state.cluster->role != ClusterState::Role::kServing || routine.stage == kActing) return;
  if (routine.stage == kReading) {
    if (!t.AwaitFresh(routine.awaited)) return;
    ReleaseSnapshot fresh = t.Snapshot(routine.awaited);
    return t.ReadStatus().ok() && DueWork(state, fresh) == state.work.work ? StartWork(t, std::move(fresh))
                                                                           : LookAgain(t);
  }

  const bool paused = routine.stage == kPausing && routine.retry.timer == 0;
  if (!paused && (!routine.due || (routine.stage == kPausing && state.work.settling))) return;
  routine.due = false;
  ReleaseSnapshot snapshot = t.Snapshot();
  const Work work = state.work.work = DueWork(state, snapshot);
  if (work == Work::kNone) {
    routine = {.due = false};
    const bool leaving = snapshot.release->tracking && IsLeaving(snapshot) && UninstallConsent(snapshot);
    if (!leaving && !HasMadeWay(snapshot))
      state.work = {.rollback_tried = std::move(state.work.rollback_tried)};
    return;
  }
  const Milliseconds delay = paused ? Delay(t, snapshot, work) : kSettlingTime;
  if (delay > Milliseconds()) {
    routine.stage = kPausing;
    routine.retry.timer = t.SetTimer(delay);
    state.work.settling = !paused;
  } else if (work == Work::kRepair || work == Work::kResumeEngine ||
             (work == Work::kTearDown && snapshot.release->tracking)) {
    // These read for themselves whatever they rely on.
    StartWork(t, std::move(snapshot));
  } else {
    routine.stage = kReading;
    routine.awaited = t.WantRelease();
  }
}

void OnPerformed(Transition& t, input::Performed performed) {
  auto& memory = t.state.work;
  memory.reported = std::move(performed.reported);
  if (performed.outcome == WorkOutcome::kRetry) {
    if (memory.work == Work::kRollBack) memory.rollback_tried.clear();
    return LookAgain(t);
  }
  t.state.reconcile.stage = Routine::Stage::kIdle;
  memory.engine_resumed = memory.work == Work::kResumeEngine;
  if (!t.release().tracking) return;
  t.state.reconcile.due = true;
  if (memory.work == Work::kTearDown)
    memory.not_before =
        t.now + (performed.outcome == WorkOutcome::kRefused ? kPauseAfterRefusal : kPauseAfterTeardown);
}

}  // namespace belay::core
