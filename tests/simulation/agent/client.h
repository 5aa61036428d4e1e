// Whoever sends requests to the API server.
#pragma once

#include <cstdint>

#include "tests/simulation/agent/steps.h"

namespace belay::simulation {

enum class Role : std::uint8_t { kPerson, kEngine, kRecovery, kTeardown };

struct Client {
  bool is_belay() const { return role == Role::kRecovery || role == Role::kTeardown; }
  // Also ends whatever it was writing.
  void Kill() {
    steps.Kill();
    Finish(false);
  }
  void Finish(bool success) {
    ok = success;
    writing = awaited_job = uninstall_writes = 0;
    refused = false;
  }

  const char* name = "";
  Role role = Role::kPerson;
  Steps steps;
  bool helm4 = false;
  bool local = false;     // It runs on a machine whose processes belay can list.
  bool reliable = false;  // Its chart's workloads come up.
  bool ok = false;        // How its last command or hook ended.

  // Ground truth, which only the referee reads.
  int writing = 0;           // The UID of the record that it has made pending or uninstalling.
  int awaited_job = 0;       // The UID of the hook that it waits for.
  int uninstall_writes = 0;  // Those of this command that met a sound record, refused or not.
  bool showed_life = false;  // When the recovery under way was planned.
  bool refused = false;      // The webhook refused its uninstall, and nothing has interfered since.
};

}  // namespace belay::simulation
