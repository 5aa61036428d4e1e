// What is really in the cluster. UIDs, versions and installs come from one counter, so they sort by age.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "agent/base/scheduler.h"
#include "agent/core/admission_policy.h"
#include "agent/model/policy.h"
#include "agent/model/record.h"
#include "tests/simulation/agent/chart.h"

namespace belay::simulation {

enum class JobState : std::uint8_t { kUnscheduled, kRunning, kSucceeded, kFailed };

struct Object {
  int uid = 0;  // 0 while it does not exist.
  int version = 0;
  Time created{};
  int install = 0;            // The install of the release during which it was made.
  int made_by = 0;            // The UID of the record whose revision made it.
  Clock::time_point changed;  // When it was made, or last changed in a way that bears on its protection.
  bool terminating = false;
  bool allow_delete = false;
  int kept = 0;           // When it was marked helm.sh/resource-policy: keep, as an id.
  bool unpruned = false;  // It has Argo CD's Prune=false.
  bool adopted = false;   // Its marks name kAdopter.

  std::string volume;  // Of a claim in the trash's story: spec.volumeName.
  bool bound = false;

  JobState job = JobState::kUnscheduled;
  int started = 0;  // When its Pod did, as an id.
  bool suspended = false;
  bool expired = false;  // belay has given it a deadline that has passed.
  std::string noted;     // belay.dev/hook-started

  bool exists() const { return uid != 0; }
  bool ended() const { return job == JobState::kSucceeded || job == JobState::kFailed; }
};

// A Helm record.
struct Secret {
  int revision = 0;
  HelmStatus status = HelmStatus::kUnknown;
  std::string description;
  Chart chart;
  bool fleets = false;  // Its chart has Fleet's annotations.
  std::array<const char*, kHookParts.size()> phases = {"", "", "", ""};
  int install = 0;
  Time first_deployed{};
  Time deployed_at{};
  int origin = 0;  // When Helm made this revision, as an id. A restore keeps it.
  // The API server sets these.
  int uid = 0;
  int version = 0;
  Time created{};
  Time modified{};
  const char* manager = "";
  bool corrupt = false;
  bool aside = false;  // Its label is not the one by which Helm lists records.

  const char*& PhaseOf(Part hook) { return phases.at(hook - kHookClaim); }
};

struct Application {
  int uid = 0;  // 0 while it does not exist.
  Time created{};
  Chart chart;
  int syncs = 0;
  Time synced{};
  bool syncing = false;
  bool deleting = false;
  bool cascades = false;
};

// What the API server has taken up of the agent's plan.
struct Guard {
  core::GuardPlan plan;
  Time planned{};
};

struct Cluster {
  // The newest record that Helm can read, or null.
  const Secret* Last() const;
  // The same among those that Helm lists.
  const Secret* LastFound() const;
  const Secret* Deployed() const;
  bool IsFirstNameReserved() const;
  const Secret* Find(int revision) const;
  // What the newest record, or the Application, lists.
  Chart Listed() const;
  bool OperatorRuns() const { return has_nodes && objects[kOperator].exists(); }
  // Whether the garbage collector would delete a claim with this object.
  bool TakesClaims(Part part) const;
  bool IsScaledAway(Part part) const { return part == kSecondReplicaClaim && replicas < 2; }
  LiveObject Read(Part part) const;
  int NextId() { return ++last_id; }

  bool has_nodes = true;
  bool tracked = false;  // Argo CD deploys the release, so there are no records and no marks of Helm's.
  int replicas = 1;      // Of kStatefulSet.
  bool deletes_claims = false;    // It has whenDeleted: Delete.
  Part bound_claim = kPartCount;  // The one that gets a volume, if any does.
  std::array<Object, kPartCount> objects;
  std::map<int, Secret> records;  // By revision.
  std::map<int, Secret> written;  // Every record there has been, by version.
  Application application;
  std::vector<Permit> permits;
  std::vector<Policy> policies;
  std::optional<Guard> guard;
  bool glass_broken = false;  // Neither layer of the guard is asked.
  int install = 0;            // That of the newest record or Application there has been.
  int first_name_owner = 0;   // The UID of the record that owns a plain Secret with the name of record 1.
  int last_id = 0;
};

LiveObject MetadataOf(const Secret& record);

}  // namespace belay::simulation
