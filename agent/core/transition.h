// One call of Step, as its parts share it. For this folder only.
#pragma once

#include "agent/core/step.h"

namespace belay::core {

struct Transition {
  ReleaseState& state;
  Time now;
  std::vector<Effect> effects;

  const Release& release() const { return *state.release; }
  ReleaseSnapshot Snapshot() const { return SnapshotOf(state.release, *state.cluster, state.desired, now); }
  // With the engine's answer if `awaited` has asked for one and got it. Memory is never an engine's consent.
  ReleaseSnapshot Snapshot(const Awaited& awaited) const;

  Id NewId() { return ++state.last_id; }
  Id SetTimer(Milliseconds delay);
  void BackOff(Retry& retry);

  // Takes `next` as a fact: it stands at once, and the journal follows.
  void Update(Release next);
  void Note(Event event);
  void NoteWriterGone(int revision);
  void Fold(SourceReading reading);
  void Decide(Id id, Decision decision) { state.decisions.push_back({id, std::move(decision)}); }

  Awaited WantRelease() { return {.source = state.source.Want(), .rules = state.rules.Want()}; }
  int WantJournal() const;
  bool HasEnded(const Awaited& awaited) const;
  // Of the reads of the release and its rules that have ended.
  absl::Status ReadStatus() const {
    return state.rules.status.ok() ? state.source.status : state.rules.status;
  }
  // The same, but for an engine that cannot be read: that shows in the release's intent.
  absl::Status OwnReadStatus() const { return state.read.engine_failed ? state.rules.status : ReadStatus(); }
  // Whether the reads have ended, and after them the engine has answered, if the release has one.
  bool AwaitFresh(Awaited& awaited);
};

// reading.cc: keeps the release current.
void OnSourceChanged(Transition& t, ReadScope scope);
void OnSourceRead(Transition& t, input::SourceRead read);
void Reclassify(Transition& t);
void StartReads(Transition& t);

// journaling.cc: keeps the journal current. Each returns the decision that has ended, if one has.
std::optional<input::Done> OnCommitted(Transition& t, const absl::Status& status);
std::optional<input::Done> StartCommit(Transition& t);
void Expire(Transition& t);

// review.cc: takes each AdmissionReview to its answer.
void AdvanceReviews(Transition& t);

// upkeep.cc: permits, and removals that nobody announced.
void AdvanceUpkeep(Transition& t);
void OnUpkeepDone(Transition& t, const absl::Status& status);

// object_checks.cc: which of the release's objects exist, and their UIDs.
void Suspect(Transition& t, const ObjectRef& ref);
void SuspectAll(Transition& t);
void OnObjectsChanged(Transition& t, const input::ObjectsChanged& changed);
void OnObjectsListed(Transition& t, const input::ObjectsListed& listed);
void AdvanceCheck(Transition& t);
void OnChecked(Transition& t, const input::ObjectsRead& read);

// reconcile.cc: repairs, and what policies and leaving engines call for.
void AdvanceReconcile(Transition& t);
void OnPerformed(Transition& t, input::Performed performed);

}  // namespace belay::core
