// The PersistentVolumes of the trash's story, with their controller manager and their provisioner.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <string>

#include "agent/base/json.h"
#include "agent/base/scheduler.h"
#include "tests/simulation/agent/chart.h"

namespace belay::simulation {

struct World;

struct PersistentVolume {
  std::string_view label() const { return Entry(labels, "belay.dev/trash"); }
  std::string_view Annotation(const std::string& key) const { return Entry(annotations, key); }
  bool retained() const { return policy == "Retain"; }

  std::string name;
  int uid = 0;
  int version = 0;
  Time created{};
  int disk = 0;
  Part claim = kPartCount;  // spec.claimRef
  int claim_uid = 0;
  std::string_view phase = "Pending";
  std::string policy = "Delete";
  std::map<std::string, std::string> labels;
  std::map<std::string, std::string> annotations;
  bool terminating = false;
  // belay set Retain while it was being deleted, which some drivers take as the word to erase the disk.
  bool doomed = false;

 private:
  static std::string_view Entry(const std::map<std::string, std::string>& map, const std::string& key) {
    const auto found = map.find(key);
    return found == map.end() ? std::string_view() : found->second;
  }
};

// agent/trash/hold.yaml, with the selector that the agent last wrote.
struct Hold {
  struct Selector {
    std::string key;
    bool excludes = false;
    std::vector<std::string> values;
  };

  bool Selects(const std::map<std::string, std::string>& labels) const;

  std::optional<Selector> selector;
  bool bound = false;
};

class Storage {
 public:
  explicit Storage(World& world) : world_(world) {}

  const std::map<std::string, PersistentVolume>& volumes() const { return volumes_; }
  bool HasClaim(const PersistentVolume& volume) const;
  const Hold& hold() const { return hold_; }

  // These return at once, and the controllers follow.
  void SetHold(Hold hold);
  // The controller manager does nothing to existing volumes for so long.
  void Stall(Clock::duration length);
  void ClaimAdded(Part claim);
  // The claim goes once no Pod uses it.
  void DeleteClaim(Part claim);
  // By a person, with no admission.
  void Edit(const std::string& name, absl::FunctionRef<void(PersistentVolume&)> edit);
  // By belay. They give the errors of kube::Client, or the volume as JSON.
  absl::StatusOr<std::string> Patch(const std::string& name, const nlohmann::json& patch);
  absl::StatusOr<std::string> Create(const nlohmann::json& object);

 private:
  PersistentVolume& Add(const std::string& name, int disk);
  void Provision(Part claim, int uid);
  void RemoveClaim(Part claim, int uid);
  std::string Publish(PersistentVolume& volume);
  void Poke(const std::string& name);
  void Sync(PersistentVolume& volume);
  void Bind(PersistentVolume& volume);
  void Remove(const PersistentVolume& volume, bool erases);

  World& world_;
  std::map<std::string, PersistentVolume> volumes_;
  Hold hold_;
  Clock::time_point stalled_until_;
  int disks_ = 0;
};

}  // namespace belay::simulation
