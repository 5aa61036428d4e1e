#include "agent/core/transition.h"

namespace belay::core {

ReleaseSnapshot Transition::Snapshot(const Awaited& awaited) const {
  const bool answered = awaited.engine != 0 && state.engine.ended >= awaited.engine;
  ReleaseSnapshot snapshot =
      SnapshotOf(state.release, *state.cluster,
                 answered ? state.fresh_desired : Desired{.engine = state.desired.engine}, now);
  snapshot.stale = awaited.source != 0 && (state.source.ended < awaited.source || !state.source.status.ok());
  return snapshot;
}

Id Transition::SetTimer(Milliseconds delay) {
  effects.emplace_back(effect::SetTimer{NewId(), delay});
  return state.last_id;
}

void Transition::BackOff(Retry& retry) {
  retry.timer = SetTimer(Milliseconds(250 << std::min(retry.failures++, 8)));
}

void Transition::Update(Release next) {
  if (next == release()) return;
  state.unsaved.release = state.release = std::make_shared<const Release>(std::move(next));
  state.stored = state.upkeep.due = state.reconcile.due = true;
}

void Transition::Note(Event event) {
  event.time = now;
  event.release = release().key;
  state.unsaved.events.push_back(std::move(event));
}

void Transition::NoteWriterGone(int revision) {
  Release next = release();
  for (Revision& known : next.revisions) {
    const bool stuck = IsPending(known.record.status) || known.record.status == HelmStatus::kUninstalling;
    if (known.record.revision == revision && known.presence == Presence::kLive && stuck)
      known.writer_gone = true;
  }
  Update(std::move(next));
}

int Transition::WantJournal() const {
  return state.journal.started + (state.unsaved.empty() || state.commit.failing ? 0 : 1);
}

bool Transition::HasEnded(const Awaited& awaited) const {
  return state.source.ended >= awaited.source && state.rules.ended >= awaited.rules &&
         state.engine.ended >= awaited.engine && state.journal.ended >= awaited.journal;
}

bool Transition::AwaitFresh(Awaited& awaited) {
  if (HasEnded(awaited) && awaited.engine == 0 && release().binding) awaited.engine = state.engine.Want();
  return HasEnded(awaited);
}

}  // namespace belay::core
