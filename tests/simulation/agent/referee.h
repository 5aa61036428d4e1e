// Judges the invariants from what really happened. It never calls agent/core, nor reads the agent's memory.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tests/simulation/agent/agent.h"
#include "tests/simulation/agent/client.h"
#include "tests/simulation/agent/cluster.h"

namespace belay::simulation {

enum class Invariant : std::uint8_t {
  kDataNeedsConsent,
  kRecoveryNeverDeletes,
  kLiveWriterStaysLocked,
  kEndsUpgradable,
  kTeardownEnds,
  kRefusalChangesNothing,
};

const char* TextOf(Invariant invariant);

struct Violation {
  Invariant invariant{};
  std::string detail;
};

class Referee {
 public:
  explicit Referee(World& world) : world_(world) {}

  // The first of the run.
  const std::optional<Violation>& violation() const { return violation_; }
  void Fail(Invariant invariant, std::string detail);

  // What people ask for. `part` is kPartCount for the whole release.
  void Permitted(Part part, Time expires);
  void TeardownRequested(const TeardownRequest& request);
  void TeardownResumed();

  // What the API server sees.
  void Requested(const Client& client);
  void Created(const Client& client, Part part);
  void Deleting(const Client& client, Part part);
  void RecordCreated(Client& client, const Secret& record);
  void RecordUpdating(Client& client, const Secret& before, const Secret& after);
  void RecordDeleting(const Client& client);
  void UninstallTried(Client& client, const Secret& record);
  void DeleteHookRecycled();  // That is how an uninstall begins.
  void UninstallRefused(Client& client, const Secret& record);
  void RecordsChanged();
  void Reinstalled(int record_uid);
  // A permit that counts now lasts until the removal ends.
  void BeginRemoval();

  // What happens to the agent, and what it reports.
  void AgentCaughtUp();
  void PolicyWritten();
  void JournalLost();
  void RecoveryPlanned(bool requested, bool blocked);
  void TeardownEnded(const TeardownOutcome& outcome);

  // Something other than a request has changed what is allowed, or what can run.
  void Interfered();

 private:
  // A person's word that data may go.
  struct Word {
    Part part = kPartCount;
    int install = 0;  // The latest that had begun.
    Time given{};
    Time expires{};
    bool begun = false;    // A removal began under it, and so it no longer expires.
    int overtaken_by = 0;  // The UID of the record that called that removal off, or followed it.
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

  int LatestInstall() const;
  bool Counts(const Word& word) const;
  bool Consented(Part part) const;
  bool IsHarmlessDrop(Part part) const;

  void JudgeDataLoss(const Client& client, Part part, bool by_hook);
  void JudgeUnlock(const Secret& record);
  void JudgeBlocker(Part blocker);
  void JudgeCompleteness(const TeardownOutcome& outcome);

  World& world_;
  std::optional<Violation> violation_;
  std::vector<Word> words_;

  Time policy_written_{};
  Chart seen_listed_;     // What the release listed when the agent last caught up.
  int seen_install_ = 0;  // And which install that was.
  std::vector<Failure> failures_;
  int latest_install_ = 0;
  std::set<int> deployed_;         // The UIDs of records that were ever deployed.
  std::set<int> uninstall_tried_;  // The UIDs of records.
  bool recovery_requested_ = false;
  bool delete_hook_failed_ = false;  // When that recovery was planned.

  struct {
    std::optional<Word> word;
    Chart chart;
    bool had_operator = false;
    bool covers_all = false;  // A person began a new removal, and so no object is newer than it.
    bool disturbed = false;
  } teardown_;
};

}  // namespace belay::simulation
