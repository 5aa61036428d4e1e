// Decides whether a release provides the storage driver on which a volume depends.
#pragma once

#include "agent/model/object.h"

namespace belay::teardown {

// What live objects show of one release. Its record's word counts only where their marks agree.
struct StorageEvidence {
  // A CSIDriver.
  struct Driver {
    bool own = false;  // It has the release's marks, a hook made it, or one of the release's objects owns it.
    bool foreign = false;  // It has another release's marks.
    Time created{};
    std::set<std::string> managers;
  };

  std::map<std::string, Driver> drivers;  // All of the cluster's.
  std::set<std::string> provisioners;     // Of the release's StorageClasses.
  std::set<std::string> workloads;        // The names of the release's.
  // Their commands, arguments, environment and host paths.
  std::vector<std::string> settings;
  // The same of the DaemonSets beside them that no other release has.
  std::vector<std::string> settings_beside;
  // By one of its ClusterRoles that names the resource. A wildcard says nothing of a release's purpose.
  bool may_create_volumes = false;
  std::optional<Time> may_create_drivers;  // Since when.
};

// False when Provides is false for every driver, whatever the workloads are.
bool MayProvideStorage(const StorageEvidence& evidence);

// `driver` is the name of a CSI driver or of a provisioner.
bool Provides(const StorageEvidence& evidence, const std::string& driver);

}  // namespace belay::teardown
