// Keeps an Inventory current from watches on its sources, and on data, workloads, policies, permits and
// engines.
#pragma once

#include <list>

#include "agent/base/work_queue.h"
#include "agent/kube/discovery.h"
#include "agent/kube/watch.h"
#include "agent/runtime/inventory.h"
#include "agent/runtime/live_index.h"

namespace belay::runtime {

class InventorySync {
 public:
  // The inventory must have read the policies and permits once.
  InventorySync(kube::Client client, Inventory& inventory, kube::DiscoveryCache& discovery);

  // Returns true once every release and claim that existed at the start has been read.
  bool WaitUntilSynced(const std::stop_token& stop);
  // False while a watch is failing.
  bool watching() const;

  // For Source::Follow. The start waits for the watch's first list.
  void Watch(const kube::Target& target, kube::ListOptions options, kube::WatchHandlers handlers);
  // `look` is called now, and after each change in any engine's objects.
  void OnEngineChange(std::function<void()> look);

 private:
  enum class Job : std::uint8_t { kLiveData, kEngines, kDiscovery, kExpire };

  void WatchLiveData();
  void WatchWorkloads();
  void NoteObject(const GroupKind& kind, kube::Change change, const json& object);
  void NoteKinds(const Catalog& before, const Catalog& after);
  void NoteGap();
  void WatchRules();
  bool Do(Job job);
  void NoteEngines();
  void SetListed(const std::string& what);

  const kube::Client client_;
  Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  LiveIndex live_;
  std::shared_ptr<const Catalog>
      catalog_;  // The one that releases were last told of. The job kDiscovery alone uses it.
  std::atomic<bool> synced_ = false;
  std::vector<std::function<void()>> engine_looks_;
  std::set<std::string> unreadable_engines_;  // The job kEngines alone uses it.

  mutable Mutex mutex_;
  Condition progressed_;
  std::set<std::string> unlisted_ ABSL_GUARDED_BY(mutex_) = {"live data"};
  std::set<std::string> failing_watches_ ABSL_GUARDED_BY(mutex_);

  WorkQueue<Job> jobs_;
  WorkQueue<std::string> rules_;  // By namespace.
  WorkQueue<bool> gaps_;
  Inventory::Subscription subscription_;
  std::list<kube::Watcher> watchers_;
  std::vector<std::shared_ptr<void>> engine_watches_;
};

}  // namespace belay::runtime
