// Keeps each ReleasePolicy's status true as policies, releases and kinds come and go.
#pragma once

#include "agent/base/work_queue.h"
#include "agent/core/policy_check.h"
#include "agent/kube/discovery.h"
#include "agent/runtime/inventory.h"

namespace belay::runtime {

// As core::CheckPolicy. An edited copy of the default policy is not faulted for the shipped kinds that this
// cluster lacks.
PolicyReport ReportOn(const Policy& policy, std::span<const core::Selectable> releases,
                      const Catalog& catalog);

class PolicyStatusWriter {
 public:
  // The inventory must have read every release.
  PolicyStatusWriter(kube::Client client, Inventory& inventory, kube::DiscoveryCache& discovery);

 private:
  bool Write();

  const kube::Client client_;
  Inventory& inventory_;
  kube::DiscoveryCache& discovery_;
  // The queue alone uses these: what the last whole round went by, and by UID what it has written.
  std::tuple<std::shared_ptr<const std::vector<Policy>>, std::shared_ptr<const Catalog>,
             std::vector<core::Selectable>>
      basis_;
  std::map<std::string, std::string> written_;
  WorkQueue<bool> queue_;
  Inventory::Subscription subscription_;
};

}  // namespace belay::runtime
