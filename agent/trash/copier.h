// Keeps the journal's copies of each Protected release current. Thread-safe.
#pragma once

#include "agent/base/turns.h"
#include "agent/base/work_queue.h"
#include "agent/kube/watch.h"
#include "agent/trash/copy_reader.h"
#include "agent/trash/running_restores.h"

namespace belay::trash {

class Copier {
 public:
  Copier(kube::Client client, runtime::Inventory& inventory, kube::DiscoveryCache& discovery,
         const RunningRestores& restores);
  ~Copier();

  // The release's ledger may have changed. An empty key stands for all. Returns at once.
  void Notice(const ReleaseKey& key);
  // Whether a watch has shown a change that has yet to be copied.
  bool IsBehind(const ReleaseKey& key) const;
  // Reads the release's objects, and returns once the journal has them.
  absl::Status Copy(const ReleaseKey& key, const CopyScope& scope);

 private:
  struct State {
    NamespaceLists lists;                       // Shared by the releases of one round.
    std::map<ReleaseKey, std::size_t> ledgers;  // A digest of each, as it was last copied.
  };

  void Watch();
  void NoteChange(const std::string& ns);
  bool Reconcile();
  absl::Status CopyInTurn(State& state, const ReleaseKey& key, const CopyScope& scope, bool only_if_changed);

  const kube::Client client_;
  runtime::Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  const RunningRestores& restores_;
  Turns<State> state_;  // An older reading that followed a newer one would look like a loss.

  mutable Mutex mutex_;
  std::set<ReleaseKey> noticed_ ABSL_GUARDED_BY(mutex_);
  std::set<ReleaseKey> behind_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::set<ReleaseKey>> by_namespace_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::list<kube::Watcher> watchers_;  // Started by the first release that has copies.
  std::unique_ptr<WorkQueue<bool>> queue_;
};

}  // namespace belay::trash
