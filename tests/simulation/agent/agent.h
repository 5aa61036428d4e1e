// The agent, with its I/O replaced. It calls agent/core as the files that each part names do.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/core/admit.h"
#include "agent/core/recover.h"
#include "agent/model/teardown.h"
#include "tests/simulation/agent/client.h"
#include "tests/simulation/agent/cluster.h"

namespace belay::simulation {

struct World;

struct TeardownRequest {
  bool automatic = false;
  bool crds = false;
  bool skip_unrunnable_hooks = false;
  bool abandon_blocked = false;
};

// How a teardown ended. With neither blocker it is done.
struct TeardownOutcome {
  std::string refusal;        // A reason that is no object's fault.
  Part blocker = kPartCount;  // The hook or the object that it names.
  Chart reported;             // What it says that it has left.
};

class Agent {
 public:
  explicit Agent(World& world) : world_(world) {}

  // agent_inventory.cc
  bool up() const { return up_; }
  void Start();
  void Crash();
  void LoseJournal();
  void RecordChanged(int revision);
  // Delivers some of what the watches owe, or all of it.
  void Watch(bool everything);
  // Brings the admission policy up to date with the agent's memory.
  void Settle();

  // agent_webhook.cc
  bool AdmitRevision(const Secret& next);
  bool AdmitRecordUpdate(Client& client, const Secret& written);
  bool AdmitRecordDelete(const Client& client, int revision);
  bool AdmitObject(const Client& client, core::Verb verb, Part part);

  // agent_operations.cc. One operation runs at a time.
  Client& operation() { return operation_; }
  // Starts what the agent does unasked, if anything is due.
  void Attend();
  void RequestRecovery(bool writer_gone);
  void RequestTeardown(TeardownRequest request);

 private:
  // What a teardown saves, so that it can go on after a crash.
  struct Checkpoint {
    TeardownRequest request;
    std::string version;
    HelmStatus status = HelmStatus::kUninstalling;
    const char* description = "";
    bool had_removal = false;
    bool removing = false;
    Chart hooks_done;
  };

  // agent_inventory.cc
  ReleaseSnapshot Remembered() const;
  ReleaseSnapshot WithFreshIntent() const;
  Desired Ask(const Desired& says) const;
  void Refresh();
  void RefreshTracked();
  void Fetch(const std::set<int>& revisions);
  bool Knows(const Secret& secret) const;
  void Classify();
  void Upkeep();
  void SettlePermits();
  void BeginRemoval(Removal removal);

  // agent_webhook.cc
  template <typename Admit>
  core::Verdict Weigh(const Admit& admit, bool afresh = false);
  core::Verdict WeighTracked(const Client& client, const core::ObjectRequest& request, Part part);
  bool Answer(const core::Verdict& verdict);

  // agent_operations.cc
  void Begin(Role role, Steps steps);
  void AttendTracked();
  core::Evidence GatherEvidence(bool writer_gone) const;
  Steps Recover(bool requested, bool writer_gone);
  bool Repair(const repair::SuspendHook& step, const Release& planned);
  bool Repair(const repair::RetireHook& step, const Release& planned);
  bool Repair(const repair::SetStatus& step, const Release& planned);
  bool Repair(const repair::RestoreRecord& step, const Release& planned);
  bool Repair(const repair::ReplaceApis& step, const Release& planned);

  // agent_teardown.cc
  class Teardown;
  Steps TearDown();

  World& world_;
  bool up_ = false;

  // The journal, which outlives a crash.
  std::shared_ptr<Release> release_ = std::make_shared<Release>(Release{.key = kKey});
  std::vector<Secret> bodies_;  // A body's id is its index.
  std::optional<Checkpoint> checkpoint_;

  // Memory, which does not.
  std::deque<int> unseen_;  // The revisions whose watch events have yet to arrive.
  std::vector<Permit> permits_;
  Desired cached_;
  Settings settings_;
  core::RefusedUninstalls attempts_;
  Client operation_{.name = "belay", .role = Role::kRecovery};
};

}  // namespace belay::simulation
