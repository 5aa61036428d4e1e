// Keeps an Inventory current from watches on records, claims, policies, permits, CRDs and engines.
#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <stop_token>

#include "agent/base/work_queue.h"
#include "agent/kube/discovery.h"
#include "agent/kube/watch.h"
#include "agent/runtime/claim_index.h"
#include "agent/runtime/inventory.h"

namespace belay::runtime {

class InventorySync {
 public:
  // The inventory must have read the policies and permits once.
  InventorySync(kube::Client client, Inventory& inventory, kube::DiscoveryCache& discovery);

  // Returns true once every record and claim that existed at the start has been read.
  bool WaitUntilSynced(const std::stop_token& stop);
  // False while a watch is failing.
  bool watching() const;
  // How long the oldest change to a record has waited to be read.
  std::chrono::steady_clock::duration lag() const;

 private:
  enum class Job : std::uint8_t {
    kRecords,
    kUpkeep,
    kPolicies,
    kPermits,
    kClaims,
    kEngines,
    kTracked,
    kDiscovery,
    kBacklog,
    kForget
  };
  struct Task {
    Job job;
    ReleaseKey key;

    auto operator<=>(const Task&) const = default;
  };

  void Watch(const kube::Target& target, kube::ListOptions options, kube::WatchHandlers handlers);
  void WatchRecords();
  void WatchClaims();
  void WatchRules();
  void QueueRecords(const ReleaseKey& key, const std::set<int>& revisions, ListedVersions listed = {});
  bool Handle(const Task& task);
  absl::Status Do(const Task& task);
  absl::Status ReadRecords(const ReleaseKey& key);
  absl::Status Upkeep(const ReleaseKey& key);
  absl::Status ForgetOld();
  void NoteEngines();
  void QueueTracked(bool first);

  const kube::Client client_;
  Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  ClaimIndex claims_;

  mutable std::mutex mutex_;
  std::condition_variable_any progressed_;
  std::map<ReleaseKey, std::set<int>> unread_;
  std::map<ReleaseKey, ListedVersions> listed_;  // Of unread releases, with no event since the list.
  std::map<ReleaseKey, std::chrono::steady_clock::time_point> unread_since_;
  std::set<Task> first_tasks_ = {{Job::kClaims, {}}};
  bool records_listed_ = false;
  std::set<std::string> failing_watches_;
  std::set<std::string> unreadable_engines_;                           // The job kEngines alone uses it.
  std::optional<std::map<ReleaseKey, std::string>> tracked_versions_;  // As last queued.

  WorkQueue<Task> queue_;
  std::list<kube::Watcher> watchers_;
  std::vector<std::shared_ptr<void>> engine_watches_;
  Inventory::Subscription subscription_;
};

}  // namespace belay::runtime
