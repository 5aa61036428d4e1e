// All that can happen to a release, as the core is told of it.
#pragma once

#include <absl/status/statusor.h>

#include <variant>

#include "agent/core/admit.h"
#include "agent/core/history.h"
#include "agent/core/removal.h"
#include "agent/core/trash.h"

namespace belay::core {

// Unique within a process.
using Id = std::uint64_t;
using Milliseconds = std::chrono::milliseconds;

// What holds for every release.
struct ClusterState {
  enum class Role : std::uint8_t {
    kCommandLine,  // It acts only when asked.
    kStarting,     // It also keeps permits and removals up to date.
    kServing,      // It also repairs, and carries out policies.
  };
  using Permits = std::map<ReleaseKey, std::vector<Permit>>;

  std::shared_ptr<const std::vector<Policy>> policies = std::make_shared<std::vector<Policy>>();
  std::shared_ptr<const Permits> permits = std::make_shared<Permits>();
  std::shared_ptr<const LiveData> live = std::make_shared<LiveData>();
  Role role = Role::kCommandLine;
  bool enforcing = true;
  bool journal_failing = false;
  bool protects_self = false;  // belay's own release is Protected.
  bool has_trash = false;
  int kept_revisions = 25;
};

// What to read of a release from its source.
struct ReadScope {
  std::set<int> revisions;  // Empty for whatever has changed.
  // A resourceVersion as of which a revision may be read, since a watch follows on from it.
  std::map<int, std::string> listed;
  bool with_copies = true;  // Otherwise no more than a level and a guard need.
};

// What one source has of a release.
struct SourceReading {
  // From a source that keeps records, or from one whose engine tracks objects; empty there once it is gone.
  std::variant<std::vector<Reading>, std::optional<Observation>> found;
  std::vector<Body> bodies;
  std::optional<Time> modified;  // When Helm last wrote the newest record, if all were listed.
  bool more = false;             // It stopped short, to bound its memory.
};

// One Secret of Helm's, as it was before a request on it.
struct StoredRecord {
  LiveObject object;
  int revision = 0;
  std::optional<SourceReading> reading;  // Unless the release was known to have it.
};

namespace review {

struct CreateRecord {
  Record next;
};
struct UpdateRecord {
  StoredRecord before;
  Record written;
};
struct DeleteRecord {
  StoredRecord before;
  bool cascading = false;  // As in ObjectRequest.
};
struct ChangeObject {
  ObjectRequest request;
  std::shared_ptr<const Release> presumed;  // Stands in for a tracked release that cannot be read.
};

}  // namespace review

// An AdmissionReview, as it bears on one release.
struct Review {
  // When several releases have a say, all judge before any records consent, and only then does the object
  // pass.
  enum class Phase : std::uint8_t { kWhole, kJudge, kRecord, kPass };

  std::variant<review::CreateRecord, review::UpdateRecord, review::DeleteRecord, review::ChangeObject>
      request;
  std::string user;
  bool dry_run = false;
  bool by_belay = false;       // As in ObjectRequest.
  bool by_controller = false;  // It only finishes a deletion that was allowed at its root.
  Phase phase = Phase::kWhole;
  Milliseconds time_left{};
};

// An object that was read: empty when it does not exist.
using ObjectReading = absl::StatusOr<std::optional<ObjectRequest>>;

enum class WorkOutcome : std::uint8_t { kDone, kRetry, kRefused };

namespace input {

struct ClusterChanged {
  std::shared_ptr<const ClusterState> cluster;
};
struct EngineChanged {};
// Forgets the release if it has been gone for long enough.
struct Expire {};
struct SourceChanged {
  ReadScope scope;
};
// A watch has shown that these have come or gone.
struct ObjectsChanged {
  std::vector<ObjectRef> refs;
  bool gone = false;
};
// Lists, begun when the newest record had this resourceVersion, lack these objects of its manifest.
struct ObjectsListed {
  std::string record_version;
  std::vector<ObjectRef> absent;
};
struct Admit {
  Id id = 0;
  Review review;
};

// These five get an effect::Reply.
// Reads the release, its permits and the policies, and journals the result.
struct Refresh {
  Id id = 0;
};
// Reads every object of the newest manifest, to see which are missing.
struct CheckObjects {
  Id id = 0;
};
// Waits for the journal's next attempt at what it lacks.
struct Flush {
  Id id = 0;
};
// Waits until permits are journaled and bound, and the removals under them taken up.
struct SettlePermits {
  Id id = 0;
};
struct Decide {
  Id id = 0;
  Decision decision;
};

// Facts. They stand in memory even while the journal fails.
struct Note {
  Event event;
};
struct WriterGone {
  int revision = 0;
};
struct PermitDeleting {
  std::string uid;
  std::string user;
};
struct HookCreated {
  Sighting object;
};
struct TrashChanged {
  TrashChange change;
  std::vector<Body> bodies;
};
// The journal's release after its import number `generation`.
struct Imported {
  Release release;
  int generation = 0;
};

// The results of effects.
struct SourceRead {
  Id id = 0;
  absl::StatusOr<std::optional<SourceReading>> reading;
  bool engine_failed = false;  // The error is that of an engine, without which the agent must carry on.
};
struct RulesRead {
  absl::Status status;
};
// What the adapters remember of the release as it now is.
struct EngineRecalled {
  Desired desired;
};
struct EngineAnswered {
  Desired desired;
};
struct ObjectsRead {
  Id id = 0;
  std::map<ObjectRef, ObjectReading> objects;
};
struct Committed {
  absl::Status status;
};
struct Done {
  Id id = 0;
  absl::Status status;
};
struct Performed {
  WorkOutcome outcome = WorkOutcome::kDone;
  std::string reported;
};
// With no id it only has the core look again.
struct TimerFired {
  Id id = 0;
};

}  // namespace input

using Input = std::variant<input::ClusterChanged, input::EngineChanged, input::Expire, input::SourceChanged,
                           input::ObjectsChanged, input::ObjectsListed, input::CheckObjects, input::Admit,
                           input::Refresh, input::Flush, input::SettlePermits, input::Decide, input::Note,
                           input::WriterGone, input::PermitDeleting, input::HookCreated, input::TrashChanged,
                           input::Imported, input::SourceRead, input::RulesRead, input::EngineRecalled,
                           input::EngineAnswered, input::ObjectsRead, input::Committed, input::Done,
                           input::Performed, input::TimerFired>;

}  // namespace belay::core
