// All that the core can ask for. Each names the input that brings its result.
#pragma once

#include "agent/core/chores.h"
#include "agent/core/inputs.h"

namespace belay::core {

// What the journal lacks of a release.
struct Unsaved {
  std::shared_ptr<const Release> release;  // Null when it has that.
  std::vector<Body> bodies;
  std::vector<Event> events;

  bool empty() const { return !release && events.empty(); }
};

namespace effect {

// SourceRead.
struct ReadSource {
  Id id = 0;
  std::shared_ptr<const Release> release;
  ReadScope scope;
  bool urgent = false;  // Someone is waiting.
};
// ClusterChanged, if the policies or the namespace's permits have; then RulesRead.
struct ReadRules {};
// EngineAnswered, from the engine's API server.
struct AskEngine {
  std::shared_ptr<const Release> release;
};
// ObjectsRead. With a deadline a verdict is waiting, and a CRD's instances are counted.
struct ReadObjects {
  Id id = 0;
  std::vector<ObjectRef> refs;
  std::optional<Milliseconds> deadline;
};
// Committed: Aborted if an import has come after `generation`. With no change, it forgets the release.
struct Commit {
  std::shared_ptr<const Unsaved> change;
  int generation = 0;
};
// Done. Writes the fields of a permit's status that are set.
struct UpdatePermit {
  Id id = 0;
  Permit permit;
  std::optional<std::string> bound_to;
  std::optional<Time> used;
  bool spent = false;
  std::optional<PermitState> state;  // With it go the expiry and the message.
};
// Done, once the admission policy acts on the release as it now is.
struct SettlePolicy {
  Id id = 0;
};
// Done, once the admission policy lets `user` delete these.
struct PassPolicy {
  Id id = 0;
  std::vector<LiveObject> objects;
  std::string user;
};
// Performed.
struct Perform {
  Work work = Work::kNone;
  ReleaseSnapshot snapshot;
  bool enforcing = true;  // Otherwise it is only reported.
  std::string reported;   // What the last one said that it had reported.
};
// TimerFired.
struct SetTimer {
  Id id = 0;
  Milliseconds delay{};
};
// Ends an input::Admit.
struct Answer {
  Id id = 0;
  std::optional<Denial> denial;
  bool is_new = false;  // The denial is worth reporting: no dry run, and no repeat.
  bool warn = false;    // Helm would swallow it.
};
struct Reply {
  Id id = 0;
  absl::Status status;
};

}  // namespace effect

using Effect = std::variant<effect::ReadSource, effect::ReadRules, effect::AskEngine, effect::ReadObjects,
                            effect::Commit, effect::UpdatePermit, effect::SettlePolicy, effect::PassPolicy,
                            effect::Perform, effect::SetTimer, effect::Answer, effect::Reply>;

}  // namespace belay::core
