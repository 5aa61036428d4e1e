// Starts and crashes the real agent: its inventory, watches, adapters, runner and reconciler.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "agent/journal/journal.h"
#include "agent/model/snapshot.h"
#include "belay/v1/service.pb.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/scheduler.h"

namespace belay::simulation {

// The journal, which outlives a crash.
struct Disk {
  std::map<ReleaseKey, std::shared_ptr<const Release>> releases;
  std::map<std::string, std::string> bodies;
  std::vector<journal::Operation> operations;
};

struct Verdict {
  bool refused = false;
  bool held_off = false;   // Only until belay's own teardown.
  bool not_found = false;  // The object stays, and its client is told that it has gone.
  std::string text;
};

class Agent {
 public:
  explicit Agent(World& world) : world_(world) {}

  bool running() const { return process_ != nullptr; }
  // It has read the cluster, and the API server reaches it.
  bool up() const;
  bool IsBusy() const;
  int crashes() const { return crashes_; }

  // These return at once.
  void Start();
  void Crash();
  void LoseJournal();

  // These block. The first is empty when no answer comes in time.
  std::optional<Verdict> Review(const Admission& request, Milliseconds timeout);
  absl::StatusOr<v1::Plan> Plan(const v1::PlanRequest& request);
  // Returns when the operation has ended, or the agent has.
  absl::Status Perform(const v1::PlanRequest& request, const std::string& plan_digest);
  // As `belay status NAME` does before it answers. The agent must be up.
  void CheckObjects();
  // What `belay status` goes by. The agent must be up.
  ReleaseSnapshot Status() const;

 private:
  class Process;

  World& world_;
  Disk disk_;
  Process* process_ = nullptr;
  int crashes_ = 0;
};

}  // namespace belay::simulation
