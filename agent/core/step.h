// The one way in which a release's state changes.
#pragma once

#include <deque>

#include "agent/core/effects.h"
#include "agent/core/helm_runs.h"
#include "agent/core/permits.h"

namespace belay::core {

// One kind of read, made one at a time, so that an older answer never follows a newer one. All who want it
// during one share the next.
struct Round {
  int started = 0;
  int ended = 0;
  bool wanted = false;
  absl::Status status;  // Of the last that ended.

  // Returns the number of a read that begins after this call.
  int Want() {
    wanted = true;
    return started + 1;
  }
  bool running() const { return started != ended; }
  // Whether the caller must now ask for the read.
  bool Start() {
    if (running() || !std::exchange(wanted, false)) return false;
    ++started;
    return true;
  }
  void End(absl::Status result) {
    ended = started;
    status = std::move(result);
  }
};

// The rounds that someone waits for. 0 for none.
struct Awaited {
  int source = 0;
  int rules = 0;
  int engine = 0;
  int journal = 0;
};

// Something that is tried again after pauses that double.
struct Retry {
  Id timer = 0;  // Set during a pause.
  int failures = 0;
};

struct PendingReview {
  enum class Stage : std::uint8_t { kNew, kReading, kRecording, kSettling };

  Review review;
  Stage stage = Stage::kNew;
  Time arrived{};
  Awaited awaited;
  bool afresh = false;
  bool out_of_time = false;  // For reads.
  bool folded = false;       // The record in the request has stood in for a read.
  bool unrecorded = false;   // Its consent could not be journaled.
  Id reads_timer = 0;
  Id answer_timer = 0;
  int tasks = 0;  // Effects and decisions under its id that have yet to end.
  std::map<ObjectRef, ObjectReading> objects;
  std::optional<Consent> consent;
  effect::Answer answer;
};

// Work of the agent's own: it looks, reads afresh, acts, and looks again.
struct Routine {
  enum class Stage : std::uint8_t { kIdle, kPausing, kReading, kActing };

  Stage stage = Stage::kIdle;
  bool due = true;  // Something has changed since it last looked.
  Awaited awaited;
  Id task = 0;
  Retry retry;
};

struct ReleaseState {
  std::shared_ptr<const Release> release;
  std::shared_ptr<const ClusterState> cluster;
  Id last_id = 0;          // The ids that the core makes follow this.
  bool stored = false;     // The journal has the release, or is about to.
  Desired desired;         // As the adapters remember it.
  bool classified = true;  // Otherwise the next input must be EngineRecalled.

  Round source, rules, engine, journal;
  Desired fresh_desired;            // From the last engine round.
  std::optional<ReadScope> unread;  // What a watch has said has changed.
  struct {
    Id id = 0;  // Set while one is under way.
    ReadScope scope;
    Retry retry;
    bool engine_failed = false;
  } read;

  Unsaved unsaved;
  std::deque<input::Decide> decisions;
  struct {
    std::shared_ptr<const Unsaved> facts;  // What is being written, apart from the decision.
    std::optional<input::Decide> decision;
    ReleaseSnapshot basis;  // Of the decision.
    Retry retry;
    bool failing = false;
    int generation = 0;
  } commit;

  std::map<Id, PendingReview> reviews;
  std::map<Id, Awaited> refreshes;
  HelmRuns runs;
  RefusedUninstalls attempts;
  std::map<std::string, Time> refused_users;  // With the time of each one's last refusal.
  Id attempts_timer = 0;

  Routine upkeep;
  std::optional<effect::UpdatePermit> acknowledgement;  // To send once the task has ended.
  std::optional<Time> record_modified;                  // As in SourceReading, from the last whole read.
  std::vector<Id> awaiting_upkeep;
  Id lapse_timer = 0;
  bool showing_state = false;  // The task only has a permit's status say what already holds.
  SeenPermits seen_permits;
  Id expiry_timer = 0;
  Time expiry_due{};  // Of that timer.

  struct {
    Id id = 0;  // Set while a read is under way.
    Retry retry;
    std::string version;  // Of the release whose objects were last read.
    // The objects that may be missing, and who waits to know: for the next read, and for the one under way.
    std::set<ObjectRef> suspects, asked;
    std::vector<Id> waiting, served;
  } check;

  Routine reconcile;
  struct {
    Work work = Work::kNone;
    bool settling = false;  // The pause is the short one after a change.
    Time not_before{};
    bool unattended = false;
    bool engine_resumed = false;
    std::string rollback_tried;  // The UID of the failed record that has had its one try.
    std::string reported;
  } work;

  // Whether the journal is still behind a change that a watch has shown.
  bool IsBehind() const;
  // Whether it holds nothing, and waits for nothing but timers.
  bool IsEmpty() const;
};

struct Output {
  ReleaseState state;
  std::vector<Effect> effects;  // To be carried out in order, once `state` can be seen.
};

// Pure: no I/O, clock or thread.
Output Step(ReleaseState state, Input input, Time now);

Settings SettingsOf(const Release& release, const ClusterState& cluster);
ReleaseSnapshot SnapshotOf(std::shared_ptr<const Release> release, const ClusterState& cluster,
                           Desired desired, Time now);

}  // namespace belay::core
