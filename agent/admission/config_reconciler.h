// Keeps both layers of the guard matching the inventory, and knows whether they are in force. Thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include <deque>
#include <list>

#include "agent/admission/manifests.h"
#include "agent/admission/parameter.h"
#include "agent/base/scheduler.h"
#include "agent/kube/discovery.h"
#include "agent/kube/watch.h"
#include "agent/runtime/inventory.h"
#include "agent/telemetry/metrics.h"

namespace belay::admission {

class AdmissionConfigReconciler {
 public:
  using Done = runtime::Done;  // Called with no lock held.

  // The inventory must be complete: the first write replaces what the admission policy was told before.
  AdmissionConfigReconciler(kube::Client client, runtime::Inventory& inventory,
                            kube::DiscoveryCache& discovery, telemetry::Metrics& metrics, Placement placement,
                            bool audit, std::string ca_bundle, std::function<void(bool)> on_enforcing = {});
  // Leaves both layers in place, and cancels whoever waits.
  ~AdmissionConfigReconciler();

  // Whether refusals are made, and not only reported. Deleting the admission policy's binding ends that.
  bool enforcing() const;
  // Why the guard is not as it should be. Empty when it is.
  std::string fault() const;
  core::PolicyGaps gaps() const { return gaps_.Get(); }

  void SetCaBundle(std::string ca_bundle);
  // Done once the API server acts on all that the inventory holds now, or with an error after 30 s.
  void Settle(Done done);
  // Done once the admission policy would not refuse `user`'s deletion of `objects`. A record counts as
  // deleted with no propagation policy.
  void Pass(const ReleaseKey& key, const std::vector<LiveObject>& objects, const std::string& user,
            Done done);
  // Settle, for a caller that may block.
  absl::Status AwaitSettled();

 private:
  // Counts wake-ups. A round's plan covers all that was asked for up to its ticket.
  using Ticket = std::uint64_t;
  using Parameter = std::shared_ptr<const core::PolicyParameter>;

  struct Waiter {
    Done done;
    ReleaseKey key;
    std::vector<LiveObject> objects;  // To be passed. With none, it waits for the whole guard.
    std::string user;
  };
  // One object that the reconciler writes.
  struct Written {
    std::string content;               // Empty when it must be written again.
    std::deque<std::string> versions;  // The latest resourceVersions that were our own doing.
    // What a probe calls the latest of those, each with the last ticket that it served.
    std::deque<std::pair<std::string, Ticket>> sent;
    std::string probed;  // What the last probe found.

    bool current() const { return !sent.empty() && probed == sent.back().first; }
    Ticket served() const;
  };

  Ticket Wake() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Await(Waiter waiter);
  void Reconcile();
  void ChooseSecretsPolicy();
  absl::StatusOr<json> Replace(const kube::Target& target, const json& policy) const;
  void Render(const core::GuardScope& scope, const std::string& ca_bundle);
  absl::Status WritePolicy(const Parameter& parameter);
  absl::Status WriteIfChanged(Written& written, const std::string& content,
                              const std::function<absl::StatusOr<json>()>& write);
  absl::Status Bind();
  void WatchForEdits();
  absl::Status Probe();
  void Conclude(const core::GuardPlan& plan, const absl::Status& status, const absl::Status& policy_written);

  const kube::Client client_;
  runtime::Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  telemetry::Metrics& metrics_;
  const bool audit_;
  const std::function<void(bool)> on_enforcing_;

  // Only Reconcile uses these, and one runs at a time.
  Placement placement_;
  Ticket ticket_ = 0;
  core::GuardPlanner planner_;
  std::tuple<core::GuardScope, std::string, std::shared_ptr<const Catalog>> rendered_from_;
  Plurals plurals_;
  Layer policy_layer_, webhook_layer_;
  Written probe_, parameter_, policy_, webhook_;
  Parameter last_parameter_;
  std::optional<Format1Keys> format_1_;  // Empty until the stored parameter has been read.
  Clock::time_point format_1_until_ = Clock::time_point::max();
  Clock::time_point next_discovery_;
  bool bound_ = false;
  int attempts_ = 0;
  std::list<kube::Watcher> watchers_;

  mutable Mutex mutex_;
  Ticket wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  bool queued_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point alarm_ ABSL_GUARDED_BY(mutex_) = Clock::time_point::max();
  std::map<Ticket, Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  // Those that the admission policy may be reading. None when that is unknown.
  std::vector<Parameter> in_force_ ABSL_GUARDED_BY(mutex_);
  // The version last seen, if not yet noted.
  std::map<Written*, std::string> watched_ ABSL_GUARDED_BY(mutex_);
  bool policy_refuses_ ABSL_GUARDED_BY(mutex_) = false;
  bool webhook_answers_ ABSL_GUARDED_BY(mutex_) = false;
  bool stood_down_ ABSL_GUARDED_BY(mutex_) = false;
  std::string last_error_ ABSL_GUARDED_BY(mutex_);
  Guarded<core::PolicyGaps> gaps_;
  std::string ca_bundle_ ABSL_GUARDED_BY(mutex_);

  TaskGroup rounds_{1};
  TaskGroup timers_{1};
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::admission
