// Helm deletes by name, whatever an object's marks have become. This follows what the upgrades, rollbacks and
// uninstalls of one release are about to delete, so that their deletes can be told from a person's.
#pragma once

#include "agent/model/release.h"

namespace belay::core {

class HelmRuns {
 public:
  // `record` is the one that `user` is writing. `recycled` has the UIDs of the data that its hooks may
  // replace.
  void Begin(const std::string& user, const Record& record, const std::vector<ObjectRef>& deletes,
             std::set<std::string> recycled, Time now);

  // A record can list anyone's object, so it speaks only for the deletes of whoever wrote it.
  bool Deletes(const std::string& user, const ObjectRef& ref) const;
  void Deleted(const std::string& user, const ObjectRef& ref);
  bool Recycles(const std::string& uid) const;

  // Forgets the runs that the release's records show to have ended.
  void Expire(const Release& release, Time now);
  bool empty() const { return runs_.empty(); }

 private:
  struct Run {
    std::string user;
    int revision = 0;
    std::string install;
    bool uninstall = false;
    ObjectSet deletes;
    std::set<std::string> recycled;
    Time began{};
  };

  std::vector<Run> runs_;
};

}  // namespace belay::core
