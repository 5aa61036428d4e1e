// Stands in for AdmissionConfigReconciler, whose objects take milliseconds to render. It hands the real
// planner's plan to the API server, which takes it up a moment later.
#pragma once

#include "agent/base/work_queue.h"
#include "agent/kube/discovery.h"
#include "agent/runtime/inventory.h"
#include "tests/simulation/agent/link.h"

namespace belay::simulation {

class PolicyWriter {
 public:
  PolicyWriter(const Link& link, runtime::Inventory& inventory, kube::DiscoveryCache& discovery);

  // As in runtime::PolicyControl.
  void Settle(runtime::Done done);
  void Pass(const ReleaseKey& key, const std::vector<LiveObject>& objects, const std::string& user,
            runtime::Done done);
  absl::Status AwaitSettled();

 private:
  void Write();

  const Link& link_;
  runtime::Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  core::GuardPlanner planner_;
  std::vector<std::shared_ptr<const core::PolicyParameter>> in_force_;  // Or about to be.
  std::vector<runtime::Done> waiters_;
  WorkQueue<bool> rounds_;
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::simulation
