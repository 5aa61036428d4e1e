#include "agent/core/step.h"

#include "agent/core/classify.h"
#include "agent/core/ledger.h"
#include "agent/core/transition.h"

namespace belay::core {
namespace {

// Bounds what hooks, which anyone can write, make the journal hold.
constexpr std::size_t kMaxMadeByHooks = 2000;

const std::vector<Permit>& PermitsOf(const ClusterState& cluster, const ReleaseKey& key) {
  static const std::vector<Permit> kNone;
  return cluster.permits->contains(key) ? cluster.permits->at(key) : kNone;
}

class InputHandler {
 public:
  explicit InputHandler(Transition& t) : t_(t), state_(t.state) {}

  void operator()(input::ClusterChanged changed) {
    const auto before = std::exchange(state_.cluster, std::move(changed.cluster));
    const ClusterState& after = *state_.cluster;
    const ReleaseKey& key = t_.release().key;
    if (before->policies != after.policies || before->protects_self != after.protects_self ||
        (before->live != after.live && BearsOnLedger(t_.release(), *before->live, *after.live)))
      state_.classified = false;
    // Their keep marks are not watched, and outrank a permit.
    if (PermitsOf(*before, key).size() < PermitsOf(after, key).size()) {
      for (const DataObject& data : t_.release().ledger.data) {
        if (!IsDataKind(data.ref)) Suspect(t_, data.ref);
      }
    }
    if (before->policies != after.policies || PermitsOf(*before, key) != PermitsOf(after, key) ||
        before->role != after.role || before->enforcing != after.enforcing) {
      state_.upkeep.due = state_.reconcile.due = true;
      // A new permit must not bind by a read that began before it.
      if (state_.upkeep.stage == Routine::Stage::kReading) state_.upkeep.awaited = t_.WantRelease();
    }
  }
  void operator()(input::EngineChanged /*changed*/) { state_.classified = false; }
  void operator()(input::Expire /*expire*/) { Expire(t_); }
  void operator()(input::SourceChanged changed) { OnSourceChanged(t_, std::move(changed.scope)); }
  void operator()(const input::ObjectsChanged& changed) { OnObjectsChanged(t_, changed); }
  void operator()(const input::ObjectsListed& listed) { OnObjectsListed(t_, listed); }
  void operator()(input::CheckObjects check) {
    state_.check.waiting.push_back(check.id);
    SuspectAll(t_);
  }
  void operator()(input::Admit admit) { state_.reviews[admit.id].review = std::move(admit.review); }

  void operator()(input::Refresh refresh) { state_.refreshes[refresh.id] = t_.WantRelease(); }
  void operator()(input::Flush flush) { state_.refreshes[flush.id] = {}; }
  void operator()(input::SettlePermits settle) {
    state_.awaiting_upkeep.push_back(settle.id);
    state_.upkeep.due = true;
    state_.upkeep.retry.timer = 0;
  }
  void operator()(input::Decide decide) { state_.decisions.push_back(std::move(decide)); }

  void operator()(input::Note note) { t_.Note(std::move(note.event)); }
  void operator()(input::WriterGone gone) { t_.NoteWriterGone(gone.revision); }
  void operator()(input::PermitDeleting deleting) {
    if (std::string* who = FindOrNull(state_.seen_permits, deleting.uid)) *who = std::move(deleting.user);
  }
  void operator()(input::HookCreated created) {
    Release next = t_.release();
    if (next.ledger.made_by_hooks.size() >= kMaxMadeByHooks)
      next.ledger.made_by_hooks.erase(next.ledger.made_by_hooks.begin());
    next.ledger.made_by_hooks.push_back(std::move(created.object));
    state_.classified = !IsClaim(next.ledger.made_by_hooks.back().ref);
    t_.Update(std::move(next));
  }
  void operator()(input::TrashChanged changed) {
    Release next = t_.release();
    std::set<std::string> bodies;
    for (const Body& body : changed.bodies) bodies.insert(body.id);
    if (auto event = ChangeTrash(next, SettingsOf(next, *state_.cluster), changed.change, bodies, t_.now))
      t_.Note(*std::move(event));
    if (next == t_.release()) return;
    if (next.trash.orphans != t_.release().trash.orphans) state_.classified = false;
    Append(state_.unsaved.bodies, std::move(changed.bodies));
    t_.Update(std::move(next));
  }
  void operator()(input::Imported imported) {
    // Whatever had not reached the journal is read again.
    t_.Update(std::move(imported.release));
    state_.commit.generation = imported.generation;
    state_.classified = false;
    if (state_.cluster->role != ClusterState::Role::kCommandLine) OnSourceChanged(t_, {});
  }

  void operator()(input::SourceRead read) { OnSourceRead(t_, std::move(read)); }
  void operator()(input::RulesRead read) { state_.rules.End(std::move(read.status)); }
  void operator()(input::EngineRecalled recalled) {
    if (recalled.desired != state_.desired) state_.upkeep.due = state_.reconcile.due = true;
    state_.desired = std::move(recalled.desired);
    Reclassify(t_);
  }
  void operator()(input::EngineAnswered answered) {
    state_.fresh_desired = std::move(answered.desired);
    state_.engine.End({});
  }
  void operator()(input::ObjectsRead read) {
    if (read.id == state_.check.id) return OnChecked(t_, read);
    PendingReview* review = FindOrNull(state_.reviews, read.id);
    if (review == nullptr || review->out_of_time) return;
    for (auto& [ref, object] : read.objects) review->objects[ref] = std::move(object);
    --review->tasks;
  }
  void operator()(const input::Committed& committed) {
    if (const auto done = OnCommitted(t_, committed.status)) EndDecision(*done);
  }
  void operator()(const input::Done& done) {
    if (PendingReview* review = FindOrNull(state_.reviews, done.id)) {
      --review->tasks;
      review->unrecorded |= review->stage == PendingReview::Stage::kRecording && !done.status.ok();
    } else if (done.id == state_.upkeep.task) {
      OnUpkeepDone(t_, done.status);
    } else if (done.id == state_.reconcile.task) {
      OnPerformed(t_, {done.status.ok() ? WorkOutcome::kDone : WorkOutcome::kRetry});
    }
  }
  void operator()(input::Performed performed) { OnPerformed(t_, std::move(performed)); }
  void operator()(input::TimerFired fired) {
    if (fired.id != 0 && (state_.lapse_timer == fired.id || state_.expiry_timer == fired.id))
      state_.upkeep.due = true;
    std::vector timers = {&state_.read.retry.timer,   &state_.commit.retry.timer,
                          &state_.upkeep.retry.timer, &state_.reconcile.retry.timer,
                          &state_.attempts_timer,     &state_.lapse_timer,
                          &state_.check.retry.timer,  &state_.expiry_timer};
    for (auto& [id, review] : state_.reviews) Append(timers, {&review.reads_timer, &review.answer_timer});
    for (Id* timer : timers) {
      if (*timer == fired.id) *timer = 0;
    }
  }

  // Takes all that waits as far as it can now go.
  void Advance() {
    for (;;) {
      if (state_.classified) AdvanceReviews(t_);
      // What an engine wants depends on the records, and the level on both.
      if (!state_.classified) return;
      AdvanceUpkeep(t_);
      AdvanceCheck(t_);
      AdvanceReconcile(t_);
      AdvanceRefreshes();
      const std::optional<input::Done> done = StartCommit(t_);
      if (!done) return StartReads(t_);
      EndDecision(*done);
    }
  }

 private:
  // Whoever has gone meanwhile is not listening.
  void EndDecision(const input::Done& done) {
    (*this)(done);
    t_.effects.emplace_back(effect::Reply{done.id, done.status});
  }

  void AdvanceRefreshes() {
    for (auto& [id, awaited] : state_.refreshes) {
      if (awaited.journal == 0 && t_.HasEnded(awaited)) awaited.journal = t_.WantJournal();
      if (!t_.HasEnded(awaited)) continue;
      t_.effects.emplace_back(effect::Reply{id, awaited.source == 0 ? absl::OkStatus() : t_.OwnReadStatus()});
    }
    std::erase_if(state_.refreshes, [&](const auto& refresh) { return t_.HasEnded(refresh.second); });
  }

  Transition& t_;
  ReleaseState& state_;
};

}  // namespace

Output Step(ReleaseState state, Input input, Time now) {
  Transition transition{state, now};
  InputHandler handler(transition);
  std::visit(handler, std::move(input));
  handler.Advance();
  return {std::move(state), std::move(transition.effects)};
}

Settings SettingsOf(const Release& release, const ClusterState& cluster) {
  Settings settings = ResolveSettings(*cluster.policies, release);
  if (cluster.protects_self && IsOwnRelease(release)) settings.level = Level::kProtected;
  return settings;
}

ReleaseSnapshot SnapshotOf(std::shared_ptr<const Release> release, const ClusterState& cluster,
                           Desired desired, Time now) {
  ReleaseSnapshot snapshot{.settings = SettingsOf(*release, cluster),
                           .permits = PermitsOf(cluster, release->key),
                           .desired = std::move(desired),
                           .now = now};
  for (Permit& permit : snapshot.permits) permit = InEffect(std::move(permit), *release, snapshot.settings);
  snapshot.release = std::move(release);
  return snapshot;
}

bool ReleaseState::IsBehind() const {
  const bool unjournaled = unsaved.release || (commit.facts && commit.facts->release);
  return ((unread || read.id != 0) && !read.engine_failed) || (unjournaled && !commit.failing);
}

bool ReleaseState::IsEmpty() const {
  return !stored && !unread && read.id == 0 && !rules.running() && !engine.running() && !journal.running() &&
         unsaved.empty() && reviews.empty() && refreshes.empty() && refused_users.empty() && runs.empty() &&
         upkeep.stage == Routine::Stage::kIdle && !upkeep.retry.timer;
}

}  // namespace belay::core
