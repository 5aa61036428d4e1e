// Writes a release to the journal, one commit at a time. A fact stands before its commit, a decision after.
#include "agent/core/transition.h"

namespace belay::core {
namespace {

constexpr std::ptrdiff_t kMaxUnsavedEvents = 100;
constexpr Milliseconds kCommitRetry{1000};

// Puts what a failed commit held in front of what has come since.
void TakeBack(ReleaseState& state, const Unsaved& failed) {
  Unsaved& unsaved = state.unsaved;
  if (failed.release) unsaved.release = state.release;
  unsaved.bodies.insert(unsaved.bodies.begin(), failed.bodies.begin(), failed.bodies.end());
  const std::set<std::string> named = BodyIds(*state.release);
  std::erase_if(unsaved.bodies, [&](const Body& body) { return !named.contains(body.id); });
  std::vector<Event>& events = unsaved.events;
  events.insert(events.begin(), failed.events.begin(), failed.events.end());
  if (std::ssize(events) > kMaxUnsavedEvents) events.erase(events.begin(), events.end() - kMaxUnsavedEvents);
}

// Facts may have come during the commit, and then the decision must still hold for them.
absl::Status TakeEffect(Transition& t, const Decision& decision, ReleaseSnapshot basis) {
  const bool overtaken = std::exchange(basis.release, t.state.release) != t.state.release;
  Release next = t.release();
  std::vector<Event> journaled;
  absl::Status status = Decide(basis, decision, next, journaled);
  if (status.ok()) t.Update(std::move(next));
  t.state.unsaved.release = overtaken ? t.state.release : nullptr;
  return status;
}

}  // namespace

std::optional<input::Done> StartCommit(Transition& t) {
  ReleaseState& state = t.state;
  auto& commit = state.commit;
  if (state.journal.running()) return std::nullopt;
  if (state.decisions.empty() && (state.unsaved.empty() || commit.retry.timer != 0)) return std::nullopt;

  Release next;
  std::vector<Event> events;
  if (!state.decisions.empty()) {
    input::Decide decide = std::move(state.decisions.front());
    state.decisions.pop_front();
    commit.basis = t.Snapshot();
    next = t.release();
    const absl::Status status = Decide(commit.basis, decide.decision, next, events);
    if (!status.ok() || (events.empty() && next == t.release())) return input::Done{decide.id, status};
    commit.decision = std::move(decide);
  }
  std::shared_ptr<const Unsaved> change = commit.facts =
      std::make_shared<Unsaved>(std::exchange(state.unsaved, {}));
  if (commit.decision) {
    auto decided = std::make_shared<Unsaved>(*commit.facts);
    if (next != t.release()) decided->release = std::make_shared<const Release>(std::move(next));
    Append(decided->events, std::move(events));
    change = std::move(decided);
  }
  ++state.journal.started;
  t.effects.emplace_back(effect::Commit{std::move(change), commit.generation});
  return std::nullopt;
}

void Expire(Transition& t) {
  ReleaseState& state = t.state;
  if (!state.stored || state.journal.running() || state.IsBehind() || !MayForget(t.release(), t.now)) return;
  state.release = std::make_shared<const Release>(Release{.key = t.release().key});
  state.stored = false;
  ++state.journal.started;
  t.effects.emplace_back(effect::Commit{nullptr, state.commit.generation});
}

std::optional<input::Done> OnCommitted(Transition& t, const absl::Status& status) {
  auto& commit = t.state.commit;
  t.state.journal.End(status);
  const std::shared_ptr<const Unsaved> facts = std::exchange(commit.facts, nullptr);
  if (!status.ok() && facts) TakeBack(t.state, *facts);
  const std::optional<input::Decide> decide = std::exchange(commit.decision, std::nullopt);
  if (!status.ok() && decide) {
    // Leaves the journal behind, which is what suspends permits.
    t.Note({.kind = event_kind::kOperation,
            .who = "belay",
            .what = "could not journal a decision",
            .why = std::string(status.message())});
  }
  commit.failing = !status.ok() && !absl::IsAborted(status) && !t.state.unsaved.empty();
  commit.retry.timer = commit.failing ? t.SetTimer(kCommitRetry) : 0;
  if (!decide) return std::nullopt;
  return input::Done{decide->id,
                     status.ok() ? TakeEffect(t, decide->decision, std::exchange(commit.basis, {})) : status};
}

}  // namespace belay::core
