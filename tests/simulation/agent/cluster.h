// What is really in the cluster, and how it reads to the agent.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "agent/model/policy.h"
#include "agent/model/record.h"
#include "agent/model/recovery_plan.h"
#include "tests/simulation/agent/chart.h"

namespace belay::simulation {

enum class JobState : std::uint8_t { kUnscheduled, kRunning, kSucceeded, kFailed };

struct Object {
  int uid = 0;  // 0 while it does not exist.
  Time created{};
  int install = 0;  // The install of the release during which it was made.
  int made_by = 0;  // The UID of the record whose revision made it.
  bool terminating = false;
  bool allow_delete = false;
  JobState job = JobState::kUnscheduled;
  bool started = false;
  bool suspended = false;

  bool exists() const { return uid != 0; }
  bool ended() const { return job == JobState::kSucceeded || job == JobState::kFailed; }
};

// A Helm record.
struct Secret {
  int revision = 0;
  HelmStatus status = HelmStatus::kUnknown;
  const char* description = "";
  Chart chart;
  std::array<const char*, kHookParts.size()> phases = {"", "", ""};
  int install = 0;  // Stands for first_deployed.
  Time deployed_at{};
  // The API server sets these.
  int uid = 0;
  int version = 0;
  Time created{};
  Time modified{};
  bool corrupt = false;

  const char*& PhaseOf(Part hook) { return phases.at(hook - kMigrateJob); }
};

struct Application {
  int uid = 0;  // 0 while it does not exist.
  Time created{};
  Chart chart;
  int syncs = 0;
  bool deleting = false;
  bool cascades = false;
};

struct Cluster {
  // The newest record that Helm can read, or null.
  const Secret* Last() const;
  const Secret* Deployed() const;
  const Secret* Find(int revision) const;
  bool OperatorRuns() const { return has_nodes && objects[kOperator].exists(); }
  // The manifest's objects that are gone.
  std::vector<ObjectRef> Missing(const Contents& contents) const;

  LiveObject Read(Part part) const;
  HookRun ReadJob(Part hook) const;
  int NextId() { return ++last_id; }

  Time now{Seconds{1'700'000'000}};
  bool has_nodes = true;
  bool tracked = false;  // Argo CD deploys the release, so there are no records and no marks of Helm's.
  std::array<Object, kPartCount> objects;
  std::map<int, Secret> records;  // By revision.
  Application application;
  std::vector<Permit> permits;
  std::optional<Policy> policy;
  int install = 0;  // That of the newest record or Application there has been.
  int last_id = 0;
};

Record Decode(const Secret& secret);

}  // namespace belay::simulation
