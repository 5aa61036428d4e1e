// Keeps both layers of the guard matching the inventory, and knows whether they are in force. Thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "agent/admission/manifests.h"
#include "agent/base/scheduler.h"
#include "agent/kube/discovery.h"
#include "agent/kube/watch.h"
#include "agent/runtime/inventory.h"
#include "agent/telemetry/metrics.h"

namespace belay::admission {

struct GuardState {
  bool admission_policy = false;
  bool webhook = false;
  bool stood_down = false;  // Someone deleted the admission policy's binding, which switches both layers off.
};

class AdmissionConfigReconciler {
 public:
  // Called exactly once, with no lock held, from any thread and possibly at once. It must not block.
  using Done = std::function<void(absl::Status)>;

  // The inventory must be complete: the first write replaces what the admission policy was told before.
  AdmissionConfigReconciler(kube::Client client, runtime::Inventory& inventory,
                            kube::DiscoveryCache& discovery, telemetry::Metrics& metrics, Placement placement,
                            bool audit, std::string ca_bundle, std::function<void(bool)> on_enforcing = {});
  // Leaves both layers in place.
  ~AdmissionConfigReconciler();

  GuardState state() const;
  // Whether refusals are made, and not only reported.
  bool enforcing() const;
  // Why the guard is not as it should be. Empty when it is.
  std::string fault() const;

  void SetCaBundle(std::string ca_bundle);
  // Done once the API server acts on all that the inventory holds now, or with an error after 30 s.
  void Settle(Done done);
  // Done once the admission policy would not refuse `user`'s deletion of `objects` during the next minute. A
  // record counts as deleted with no propagation policy.
  void Pass(const ReleaseKey& key, const std::vector<LiveObject>& objects, const std::string& user,
            Done done);
  // Settle, for a caller that may block.
  absl::Status AwaitSettled();

 private:
  // One object that the reconciler writes.
  struct Written {
    std::string content;              // Empty when it must be written again.
    std::list<std::string> versions;  // The latest resourceVersions that were our own doing.
  };
  struct Wish {
    core::GuardScope scope;
    std::string ca_bundle;
    Time next_change;
  };

  void Wake();
  void Run(const std::stop_token& stop);
  Wish Plan();
  void LearnPlurals(const core::GuardScope& scope);
  absl::Status Write(const Wish& wish);
  absl::Status WritePolicy(const Wish& wish);
  absl::Status WriteIfChanged(const kube::Target& target, const std::string& content,
                              const std::function<absl::StatusOr<nlohmann::json>()>& write);
  void WatchForEdits();
  void NoticeEdits();
  // Whether each layer is current or, for the webhook, beyond the API server's reach.
  absl::StatusOr<bool> Probe();
  void Publish(bool admission_policy, bool webhook);

  const kube::Client client_;
  runtime::Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  telemetry::Metrics& metrics_;
  const Placement placement_;
  const bool audit_;
  const std::function<void(bool)> on_enforcing_;

  // The reconciler's thread alone uses these.
  Plurals plurals_;
  std::set<GroupKind> unserved_;
  std::map<std::string, Written> written_;  // By resource.
  bool bound_ = false;
  bool policy_current_ = false;
  bool webhook_current_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::uint64_t wanted_ = 1;
  std::uint64_t settled_ = 0;
  GuardState state_;
  std::string last_error_;
  std::string ca_bundle_;
  std::map<std::string, Time> passes_;       // Their expiry, by entry.
  std::map<std::string, std::string> seen_;  // By resource: the version last watched, or "" once deleted.
  core::PolicyEntries sent_entries_;
  core::PolicyEntries proven_entries_;

  runtime::Inventory::Subscription subscription_;
  std::list<kube::Watcher> watchers_;
  TaskGroup waits_{64};
  std::jthread thread_;
};

}  // namespace belay::admission
