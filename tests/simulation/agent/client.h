// Whoever sends requests to the API server.
#pragma once

#include <cstdint>
#include <string>

namespace belay::simulation {

enum class Role : std::uint8_t { kPerson, kEngine, kRecovery, kTeardown, kLetGo };

// Thrown in a client's task at its first pause or request after it was killed.
struct Killed {};

struct Client {
  bool is_belay() const { return role != Role::kPerson && role != Role::kEngine; }
  bool alive() const { return running && !killed; }
  // Also ends whatever it was writing.
  void Kill() {
    killed = running;
    Finish(false);
  }
  bool Finish(bool success) {
    writing = awaited_job = uninstall_writes = unseen_writes = 0;
    refused = deleted = false;
    return success;
  }

  const char* name = "";
  Role role = Role::kPerson;
  bool helm4 = false;
  bool local = false;  // It runs on a machine whose processes belay can list.
  bool running = false;
  bool killed = false;
  bool waiting = false;  // For workloads or a hook, and so not between two requests.
  std::string refusal;   // The first that the webhook has sent it since this was cleared.

  // Ground truth, which only the referee reads.
  int writing = 0;           // The UID of the record that it has made pending or uninstalling.
  int awaited_job = 0;       // The UID of the hook that it waits for.
  int uninstall_writes = 0;  // Those of this command that met a sound record, refused or not.
  int unseen_writes = 0;     // Those of them whose record went while they waited for the webhook in vain.
  bool deleted = false;      // This command has deleted an object of the manifest.
  bool refused = false;      // The webhook refused its uninstall, and nothing has interfered since.
  bool advised = false;      // It is following the advice of a refusal, or trying again after that.
};

}  // namespace belay::simulation
