// Judges the invariants from what really happened. It never calls agent/core, nor reads the agent's memory.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/base/scheduler.h"
#include "agent/base/time.h"
#include "belay/v1/service.pb.h"
#include "tests/simulation/agent/client.h"
#include "tests/simulation/agent/cluster.h"
#include "tests/simulation/agent/tally.h"

namespace belay::simulation {

struct World;

enum class Invariant : std::uint8_t {
  kDataNeedsConsent,
  kRecoveryNeverDeletes,
  kLiveWriterStaysLocked,
  kEndsUpgradable,
  kTeardownEnds,
  kRefusalChangesNothing,
  kYesCoversItsPlan,
  kVerdictInTime,
  kStatusIsTrue,
  kAdviceLosesNoData,
  kEngineConverges,
  kTrashKeeps,
  kTrashEmpties,
};

const char* TextOf(Invariant invariant);

struct Violation {
  Invariant invariant{};
  std::string detail;
};

// How a request came through admission.
struct Passage {
  Time arrived{};
  int id = 0;             // When it arrived.
  int disturbances = 0;   // The referee's count of them by then.
  bool reviewed = false;  // The webhook answered.
};

class Referee {
 public:
  explicit Referee(World& world) : world_(world) {}

  // The first of the run.
  const std::optional<Violation>& violation() const { return violation_; }
  void Fail(Invariant invariant, std::string detail);

  // What people ask for. `part` is kPartCount for the whole release.
  void Permitted(Part part, Time expires);
  // Such a permit is no consent: whoever gave it meant only to get on.
  void PermittedOnAdvice() { permitted_on_advice_ = true; }
  // Returns the reason to give with the yes, by which its operation is known.
  std::string PlanShown();

  // What the API server sees.
  Passage Arrived(const Client& client);
  void Requested(const Client& client);
  void Created(const Client& client, Part part, const Passage& passage);
  void DeleteJudged(const Client& client, Part part, const Passage& passage);
  void Deleting(Client& client, Part part, const Passage& passage);
  void RecordCreated(Client& client, const Secret& record, const Passage& passage);
  void RecordUpdating(Client& client, const Secret& before, const Secret& after, const Passage& passage);
  // A revision has failed even if its record is no longer there to say so.
  void RecordMissed(const Client& client, const Secret& record);
  void RecordDeleting(const Client& client);
  void UninstallTried(Client& client, const Secret& record, const Passage& passage);
  void DeleteHookRecycled();  // That is how an uninstall begins.
  void UninstallRefused(Client& client, const Secret& record, const Passage& passage);
  void VerdictMissed(const Client& client);
  // Before what the release lists is changed by other means than a request, and after any change to records.
  void Changing();
  void RecordsChanged();
  // Before a change to an object's annotations or use.
  void Editing(Part part);
  // It has ceased to be the release's data, or is about to be so again.
  void Untrace(Part part) { traced_.at(part) = {}; }
  void EngineChanged();
  void Reinstalled(int record_uid);
  // A permit that has counted since `when` lasts until the removal ends.
  void BeginRemoval(Time when = Now());
  // An uninstall that is being judged may use a permit that comes meanwhile.
  void UninstallsInReview(int change) { uninstalls_in_review_ += change; }

  // What happens to the agent, and what it reports.
  void AgentStarted();
  void AgentCrashed();
  void JournalLost();
  // For this long it may be slow to learn of a change. Zero for a fault that does not blind it.
  void Troubled(Clock::duration length);
  // The agent gets nothing done meanwhile.
  void Skipping(Clock::duration length);
  void OperationQueued(const std::string& id);
  void OperationStarted(const v1::Operation& operation, const v1::PlanRequest& request, bool automatic);
  void OperationEnded(const v1::Operation& operation);

  // The journal has it that the release ceased to be Protected.
  void LevelFell(Time when);
  // The release is called degraded for lack of these, or healthy. Nothing has changed for a while. Unless
  // someone has `asked`, the agent goes by its watches.
  void Diagnosed(const std::vector<ObjectRef>& missing, bool asked);

  // Something other than a request has changed what is allowed, or what can run.
  void Interfered();

 private:
  // A person's word that data may go.
  struct Word {
    Part part = kPartCount;
    int install = 0;  // The latest that had begun.
    int id = 0;       // When it was given.
    Time given{};     // For a yes to a plan, when its operation first started.
    Time expires{};
    bool begun = false;    // A removal began under it, and so it no longer expires.
    int overtaken_by = 0;  // The UID of the record that called that removal off, or followed it.
    int tied_install = 0;  // One that began later within the second in which it was given.
    bool by_tie = false;   // It follows from a permit that covers its install only by such a tie.
    bool plan = false;     // It is a yes to a plan.
  };

  // A revision that was written as failed.
  struct Failure {
    int uid = 0;
    int writer = 0;  // The record that its writer had made, which another may have replaced.
    Chart chart;
    Time began{};
    Time ended{};
    bool overtaken = false;  // It was deployed after all.
  };

  // A data object that the agent has had time to trace to the release.
  struct Traced {
    int uid = 0;  // 0 for none, and once it has been deleted through admission.
    int install = 0;
    Time since{};
    bool kept = false;
  };

  int LatestInstall() const;
  int Origin() const;
  void CatchUp();
  void TraceData();
  bool IsTraced(Part part) const;
  std::optional<Seen> Coverage(const Word& word, Part part, bool by_hook, const Passage& passage) const;
  std::optional<Seen> Excuse(const Client& client, Part part, bool by_hook, const Passage& passage) const;
  std::optional<Seen> ExcuseUnmarked(Part part, const Passage& passage) const;
  void NoteCleanUp();
  bool IsCleanedUp(Part part, bool by_hook) const;
  bool IsHarmlessDrop(Part part) const;
  bool IsKept(Part part) const;
  bool TakesKeptData(Part part) const;
  bool CouldSeeKeep(Part part, const Passage& passage) const;
  bool HasDeleteHookFailed(bool by_belay_too) const;
  bool HasEngineMovedOn(const Secret& record) const;
  bool ShowedLife(const Client& helm, const Secret& record) const;

  void JudgeDataLoss(const Client& client, Part part, bool by_hook, const Passage& passage);
  void JudgeRefused(const Client& client, const std::string& change);
  void JudgeRepair(const Secret& before, const Secret& after);
  void JudgeUnlock(const Secret& record);
  void JudgeBlocker(Part blocker);
  void JudgeCompleteness(const v1::TeardownReport& report);

  World& world_;
  std::optional<Violation> violation_;
  std::vector<Word> words_;
  std::vector<Word> plans_;  // Those that were shown.

  Clock::time_point changed_;         // What the release lists, or the agent's start.
  Clock::time_point troubled_until_;  // With the pauses between retries that follow.
  Chart seen_listed_;                 // What the release listed when the agent last had time to catch up.
  int seen_install_ = 0;              // And which install that was.
  std::array<Traced, kPartCount> traced_;
  std::vector<Failure> failures_;
  int latest_install_ = 0;
  int last_removal_ = 0;           // When one last began with consent, as an id.
  std::set<int> deployed_;         // The UIDs of records that were ever deployed.
  std::set<int> uninstall_tried_;  // The UIDs of records.
  std::map<int, Time> passed_;     // By UID, when a deletion that had consent was last judged.
  std::set<int> deployed_installs_;
  int recycled_ =
      0;  // The UID of a hook's claim that had consent to go when a revision that replaces it began.
  Secret cleaning_up_;  // The record of the last failed first install that someone tried to uninstall.
  bool permitted_on_advice_ = false;
  int engine_working_since_ = 0;

  // The cluster when an operation was submitted, which is before it read anything.
  struct Submission {
    int id = 0;
    Clock::time_point time;
    int origin = 0;
    int disturbances = 0;
  };
  std::map<std::string, Submission> submissions_;
  std::set<std::string> started_;
  int disturbances_ = 0;
  int uninstalls_in_review_ = 0;

  struct {
    Submission submission;
    bool automatic = false;
    bool tears_down = false;
    bool delete_hook_failed = false;
    Chart chart;
    bool had_operator = false;
    bool covers_all = false;  // A person began a new removal, and so no object is newer than it.
    int plan = 0;             // The id of the Word that it carries out, until its first change.
  } operation_;
};

}  // namespace belay::simulation
