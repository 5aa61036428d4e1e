// The part of Inventory that reads ReleasePolicies and DeletePermits. A list that began earlier never
// replaces one that began later, and each change brings another list.
#include "agent/base/status.h"
#include "agent/runtime/inventory.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {
namespace {

using PermitsByRelease = core::ClusterState::Permits;

std::set<ReleaseKey> Differing(const PermitsByRelease& a, const PermitsByRelease& b) {
  std::set<ReleaseKey> keys;
  for (const auto& [one, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    for (const auto& [key, permits] : *one) {
      if (!other->contains(key) || other->at(key) != permits) keys.insert(key);
    }
  }
  return keys;
}

}  // namespace

absl::Status Inventory::RefreshRules(const std::string& ns) {
  const core::Id began = ++last_id_;
  absl::StatusOr<std::vector<Policy>> policies;
  absl::StatusOr<std::vector<Permit>> permits;
  Scheduler::Current().ForEach(2, [&](std::size_t index) {
    if (index == 0) permits = environment_.ListPermits(ns);
    if (index == 1) policies = environment_.ListPolicies();
  });

  if (policies.ok()) *policies = WithDefaultPolicy(std::move(*policies));
  const auto take_policies = [&](core::ClusterState& cluster) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (began < policies_listed_) return false;
    policies_listed_ = began;
    if (std::ranges::equal(*policies, *cluster.policies, {}, &Policy::version, &Policy::version))
      return false;
    cluster.policies = std::make_shared<const std::vector<Policy>>(*policies);
    return true;
  };
  if (policies.ok() && ChangeCluster(take_policies)) TellAll();

  std::set<ReleaseKey> changed;
  const auto take_permits = [&](core::ClusterState& cluster) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const auto is_replaced = [&](const std::string& in) ABSL_NO_THREAD_SAFETY_ANALYSIS {
      const auto listed = permits_listed_.find(in);
      return (ns.empty() || in == ns) && began > permits_listed_[""] &&
             (listed == permits_listed_.end() || began > listed->second);
    };
    PermitsByRelease after;
    for (const auto& [key, known] : *cluster.permits) {
      for (const Permit& permit : known) {
        if (!is_replaced(permit.ns())) after[key].push_back(permit);
      }
    }
    for (const Permit& permit : *permits) {
      if (is_replaced(permit.ns())) after[permit.release].push_back(permit);
    }
    for (auto& [key, each] : after) std::ranges::stable_sort(each, {}, &Permit::detached);
    permits_listed_[ns] = std::max(permits_listed_[ns], began);
    changed = Differing(*cluster.permits, after);
    if (changed.empty()) return false;
    cluster.permits = std::make_shared<const PermitsByRelease>(std::move(after));
    return true;
  };
  if (permits.ok()) ChangeCluster(take_permits);
  for (const ReleaseKey& key : changed) {
    Post(key, core::input::TimerFired{});
    Announce(key);
  }

  // Someone who may read a namespace's records need not be allowed to read belay's rules.
  for (const absl::Status& status : {policies.status(), permits.status()}) {
    if (!status.ok() && !(absl::IsPermissionDenied(status) && cluster()->role == Role::kCommandLine))
      return status;
  }
  return absl::OkStatus();
}

}  // namespace belay::runtime
