// Everything in one run.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <string>

#include "agent/core/admission_policy.h"
#include "tests/simulation/agent/agent.h"
#include "tests/simulation/agent/client.h"
#include "tests/simulation/agent/cluster.h"
#include "tests/simulation/agent/engine.h"
#include "tests/simulation/agent/random.h"
#include "tests/simulation/agent/referee.h"
#include "tests/simulation/agent/tally.h"

namespace belay::simulation {

// Formats as the names of a chart's objects.
struct Listing {
  Chart chart;
};

struct World {
  World(std::uint64_t seed, Tally& counts, bool trace) : random(seed), tally(counts), tracing(trace) {}

  void Count(Seen what) { ++tally.at(static_cast<std::size_t>(what)); }

  template <typename... Args>
  void Say(fmt::format_string<Args...> format, Args&&... args) const {
    if (tracing) Print(fmt::format(format, std::forward<Args>(args)...));
  }
  void Print(const std::string& line) const {
    fmt::print("{:>6} {}\n", (cluster.now - Cluster().now).count(), line);
  }

  // Those that may run Helm.
  std::array<Client*, 3> Writers() { return {&controller, &alice, &bob}; }

  Random random;
  Tally& tally;
  const bool tracing;
  bool calm = false;        // The mishaps are over.
  int last_failed_job = 0;  // The UID of the Job that recovery last made fail.
  Cluster cluster;
  core::PolicyParameter admission_policy;
  Engine engine;
  Referee referee{*this};
  Agent agent{*this};
  Client controller{.name = "engine", .role = Role::kEngine};
  Client alice{.name = "alice", .local = true};
  Client bob{.name = "bob"};
  Client kubectl{.name = "kubectl"};
};

}  // namespace belay::simulation

template <>
struct fmt::formatter<belay::simulation::Listing> : fmt::formatter<std::string> {
  auto format(const belay::simulation::Listing& listing, fmt::format_context& context) const {
    std::string names;
    for (std::size_t part = 0; part < listing.chart.size(); ++part) {
      if (listing.chart[part]) names += " " + RefOf(static_cast<belay::simulation::Part>(part)).name;
    }
    return fmt::formatter<std::string>::format("[" + names + " ]", context);
  }
};
