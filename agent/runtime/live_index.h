// Turns the cluster's claims, StatefulSets, namespaces and CRDs into LiveData. Thread-safe.
#pragma once

#include "agent/base/json.h"
#include "agent/base/mutex.h"
#include "agent/core/claim_holders.h"
#include "agent/kube/client.h"
#include "agent/kube/list.h"
#include "agent/kube/watch.h"
#include "agent/runtime/inventory.h"

namespace belay::runtime {

class LiveIndex {
 public:
  enum class Kind : std::uint8_t { kClaim, kStatefulSet, kNamespace, kCrd };
  static constexpr std::array kKinds = {Kind::kClaim, Kind::kStatefulSet, Kind::kNamespace, Kind::kCrd};
  static kube::Target TargetOf(Kind kind);
  static kube::ListOptions OptionsFor(Kind kind);

  // `scope` is the namespace whose objects it is given, or empty for all.
  explicit LiveIndex(std::string scope = "") : scope_(std::move(scope)) {}

  // `items` were listed with OptionsFor.
  void Replace(Kind kind, const std::vector<json>& items);
  // Returns whether Build could now give another result.
  bool Apply(Kind kind, kube::Change change, const json& object);

  // Works again only on the namespaces that have changed, and reads each owner once. The result has no scope
  // until claims and StatefulSets have been listed. One caller at a time.
  LiveData Build(const kube::Client& client, const Catalog& catalog, const Inventory& inventory);
  // Whether the last Build had a list of every kind.
  bool complete() const { return complete_; }

 private:
  struct Contents {
    std::string uid;
    Time created{};
    ClaimsByName claims;
    std::map<std::string, StatefulSet> stateful_sets;
  };

  bool Put(Kind kind, kube::Change change, const json& object) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BuildNamespace(const std::string& ns, Contents contents, const kube::Client& client,
                      const Catalog& catalog, const Inventory& inventory);

  const std::string scope_;
  Mutex mutex_;
  std::set<Kind> listed_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Contents> namespaces_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> changed_ ABSL_GUARDED_BY(mutex_);
  LiveCrds crds_ ABSL_GUARDED_BY(mutex_);

  // Build alone uses these.
  LiveData built_;
  std::map<std::string, core::Owners> owners_;  // By the namespace of what they own.
  std::set<std::string> unfinished_;            // The namespaces with an owner that could not be read.
  bool complete_ = false;
};

// For a process with no InventorySync: gives the ledgers what the caller may read of `ns`, or of every
// namespace.
absl::Status ReadLiveData(const kube::Client& client, const Catalog& catalog, Inventory& inventory,
                          const std::string& ns);

}  // namespace belay::runtime
