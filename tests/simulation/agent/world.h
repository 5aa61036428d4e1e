// Everything in one run.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <string>

#include "agent/base/time.h"
#include "tests/simulation/agent/agent.h"
#include "tests/simulation/agent/client.h"
#include "tests/simulation/agent/engine.h"
#include "tests/simulation/agent/referee.h"
#include "tests/simulation/agent/store.h"
#include "tests/simulation/agent/tally.h"
#include "tests/simulation/agent/trash_referee.h"

namespace belay::simulation {

// What can be wrong around the agent for a while.
enum class Fault : std::uint8_t {
  kSlowRecords,
  kSlowReads,
  kFailedRequests,
  kSlowCommits,
  kFailedCommits,
  kLateWatches,
  kLatePolicy,
  kUnreadableEngine,
  kUnreachableWebhook,
};

inline constexpr auto kFaultNames = std::to_array<std::string_view>(
    {"slow-records", "slow-reads", "failed-requests", "slow-commits", "failed-commits", "late-watches",
     "late-policy", "unreadable-engine", "unreachable-webhook"});

// Of a hook, or of Helm's wait for the workloads.
enum class Outcome : std::uint8_t { kSucceed, kFail, kHang, kChance };

struct World {
  struct Options {
    std::uint64_t seed = 0;
    bool scripted = false;  // Nothing is left to chance.
    // Records and reviews reach the agent as JSON, through its own source and webhook. Otherwise as values,
    // which is several times as fast.
    bool as_json = false;
    // The agent keeps a trash, and each claim gets a volume from Storage.
    bool trash = false;
    std::function<void(const std::string&)> print;
  };

  World(Options given, Tally& counts);

  // Calls `story` as a task, with Kubernetes' controllers at work, and then ends every other task.
  void Run(const std::function<void()>& story);
  // Has an idle client do `work`, as a task of its own.
  void Start(Client& client, std::function<void()> work);
  // The time between two of a client's requests.
  void Step(Client& client);
  void Wait(Client& client, Clock::duration length);

  // Lets much time pass at no cost, as if every process had been stopped meanwhile.
  void Skip(Clock::duration length);

  Milliseconds Between(int least, int most);
  Outcome Draw(Outcome outcome);
  bool Has(Fault fault) const { return Clock::now() < fault_ends.at(static_cast<std::size_t>(fault)); }
  // A length of zero ends it.
  void Cause(Fault fault, Clock::duration length);

  void Count(Seen what) { ++tally.at(static_cast<std::size_t>(what)); }
  bool tracing() const { return options.print != nullptr; }
  template <typename... Args>
  void Say(fmt::format_string<Args...> format, Args&&... args) const {
    if (tracing()) options.print(fmt::format(format, std::forward<Args>(args)...));
  }

  // Those that may run Helm.
  std::array<Client*, 3> Writers() { return {&controller, &alice, &bob}; }

  const Options options;
  Random random{options.seed};
  FiberScheduler scheduler{options.scripted ? nullptr : &random};
  Tally& tally;
  std::function<void(const Admission&)> on_request;  // It must not block.
  // Called once, as the agent's next patch of a volume arrives. It must not block.
  std::function<void(const std::string& name)> on_volume_patch;
  bool calm = false;        // The mishaps are over.
  bool converging = false;  // ProveConvergence runs the engine.
  bool over = false;
  bool holds_unjudged = false;  // At the agent's next start.
  Outcome hooks = Outcome::kChance;
  Outcome workloads = Outcome::kChance;
  std::array<Clock::time_point, kFaultNames.size()> fault_ends{};
  int last_failed_job = 0;  // Its UID.
  int reviews = 0;          // Those that wait for the webhook.
  Cluster cluster;
  Store store{cluster, scheduler};
  Storage storage{*this};
  Engine engine;
  Referee referee{*this};
  TrashReferee trash_referee{*this};
  Agent agent{*this};
  Client controller{.name = "engine", .role = Role::kEngine};
  Client alice{.name = "alice", .local = true};
  Client bob{.name = "bob"};
  Client carol{.name = "carol"};  // She runs belay's commands.
  Client kubectl{.name = "kubectl"};
  Client customer{.name = "customer"};
  Client belay{.name = "belay", .role = Role::kRecovery};
};

}  // namespace belay::simulation
