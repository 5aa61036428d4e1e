// The cluster's ReleasePolicies and DeletePermits. Thread-safe.
//
// Each refresh lists afresh under one lock, so that an old watch event can never replace a newer read.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "agent/kube/client.h"
#include "agent/model/policy.h"

namespace belay::runtime {

class Rules {
 public:
  explicit Rules(kube::Client client) : client_(std::move(client)) {}

  // Whether they changed. A cluster without belay's CRDs has no policies and no permits.
  absl::StatusOr<bool> RefreshPolicies();
  // The releases whose permits changed. An empty `ns` means every namespace.
  absl::StatusOr<std::set<ReleaseKey>> RefreshPermits(const std::string& ns);

  std::shared_ptr<const std::vector<Policy>> policies() const;
  std::vector<Permit> PermitsFor(const ReleaseKey& key) const;
  std::set<ReleaseKey> PermittedReleases() const;

 private:
  struct PermitSet {
    std::vector<Permit> permits;
    std::string versions;
  };

  const kube::Client client_;
  std::mutex refreshing_;
  std::string policy_versions_;  // Guarded by refreshing_.
  mutable std::mutex mutex_;
  std::shared_ptr<const std::vector<Policy>> policies_ = std::make_shared<const std::vector<Policy>>();
  std::map<ReleaseKey, PermitSet> permits_;
};

}  // namespace belay::runtime
