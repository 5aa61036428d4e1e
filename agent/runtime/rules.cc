#include "agent/runtime/rules.h"

#include "agent/base/status.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {
namespace {

absl::StatusOr<std::vector<nlohmann::json>> ListIfServed(const kube::Client& client,
                                                         const kube::Target& target) {
  auto items = kube::ListAll(client, target);
  if (absl::IsNotFound(items.status())) return std::vector<nlohmann::json>();
  return items;
}

std::string Version(const nlohmann::json& object) {
  return kube::Text(object, "/metadata/uid") + kube::Text(object, "/metadata/resourceVersion");
}

}  // namespace

absl::StatusOr<bool> Rules::RefreshPolicies() {
  const std::scoped_lock refreshing(refreshing_);
  BELAY_ASSIGN_OR_RETURN(const auto items, ListIfServed(client_, Policies()));
  std::vector<Policy> policies;
  std::string versions;
  for (const nlohmann::json& item : items) {
    policies.push_back(ToPolicy(item));
    versions += Version(item);
  }
  if (versions == policy_versions_) return false;
  policy_versions_ = versions;
  const std::scoped_lock lock(mutex_);
  policies_ = std::make_shared<const std::vector<Policy>>(std::move(policies));
  return true;
}

absl::StatusOr<std::set<ReleaseKey>> Rules::RefreshPermits(const std::string& ns) {
  const std::scoped_lock refreshing(refreshing_);
  BELAY_ASSIGN_OR_RETURN(const auto items, ListIfServed(client_, Permits(ns)));
  std::map<ReleaseKey, PermitSet> fresh;
  for (const nlohmann::json& item : items) {
    Permit permit = ToPermit(item);
    PermitSet& set = fresh[permit.release];
    set.versions += Version(item);
    set.permits.push_back(std::move(permit));
  }

  std::set<ReleaseKey> changed;
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, set] : permits_) {
    if ((ns.empty() || key.ns == ns) && !fresh.contains(key)) changed.insert(key);
  }
  for (const ReleaseKey& key : changed) permits_.erase(key);
  for (auto& [key, set] : fresh) {
    if (permits_[key].versions != set.versions) changed.insert(key);
    permits_[key] = std::move(set);
  }
  return changed;
}

std::shared_ptr<const std::vector<Policy>> Rules::policies() const {
  const std::scoped_lock lock(mutex_);
  return policies_;
}

std::vector<Permit> Rules::PermitsFor(const ReleaseKey& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = permits_.find(key);
  return found == permits_.end() ? std::vector<Permit>() : found->second.permits;
}

std::set<ReleaseKey> Rules::PermittedReleases() const {
  const std::scoped_lock lock(mutex_);
  std::set<ReleaseKey> keys;
  for (const auto& [key, set] : permits_) keys.insert(key);
  return keys;
}

}  // namespace belay::runtime
