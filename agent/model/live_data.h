// The cluster's claims, what holds them, and its namespaces and CRDs, whichever release has them.
#pragma once

#include "agent/model/ledger.h"

namespace belay {

struct Claim {
  std::string uid;
  Time created{};
  std::optional<ReleaseKey> mark;
  std::vector<OwnerRef> owners;
  std::string volume;  // Empty until it is bound.
  std::string size;    // Such as "8Gi".
  bool keep = false;
  bool allow_delete = false;
  bool hook = false;
  bool terminating = false;

  bool operator==(const Claim&) const = default;
};
using ClaimsByName = std::map<std::string, std::shared_ptr<const Claim>>;

// One that has claim templates.
struct StatefulSet {
  std::string uid;
  std::optional<ReleaseKey> mark;
  std::vector<OwnerRef> owners;
  std::vector<std::string> templates;
  int first_ordinal = 0;
  int replicas = 1;
  bool deletes_claims = false;         // whenDeleted: Delete
  bool deletes_scaled_claims = false;  // whenScaled: Delete
  bool keep = false;

  bool operator==(const StatefulSet&) const = default;
};

// A StatefulSet with claim templates, or an owner of one or of a claim, direct or not.
struct ClaimHolder {
  struct Tie {
    Origin origin = Origin::kOwner;
    bool scaled_away = false;

    bool operator==(const Tie&) const = default;
  };

  std::string uid;
  std::optional<ReleaseKey> mark;
  bool takes_claims = false;  // Its deletion can delete them.
  bool keep = false;          // It, or one of those, is marked helm.sh/resource-policy: keep.
  std::map<std::string, Tie> claims;

  bool operator==(const ClaimHolder&) const = default;
};

struct NamespaceData {
  std::string uid;  // Empty when the Namespace itself has not been seen.
  Time created{};
  ClaimsByName claims;
  std::map<ObjectRef, ClaimHolder> holders;   // Cluster-scoped ones too.
  std::set<ReleaseKey> marked;                // The releases that its claims with no owner name.
  std::set<std::string> deleted_when_scaled;  // The claims that go with their replica.
  // The claims and StatefulSets whose marks name a release that does not list them, or not yet.
  std::map<ObjectRef, ReleaseKey> unadopted;

  bool operator==(const NamespaceData&) const = default;
};

struct LiveCrd {
  std::string uid;
  Time created{};
  std::optional<ReleaseKey> mark;
  bool hook = false;
  bool keep = false;
  bool watched = false;       // The agent saw it appear.
  std::string first_version;  // The resourceVersion at which it was first seen.
  std::set<std::string> managers;
  std::optional<GroupKind> defines;
  std::optional<ReleaseKey> installer;  // Whose crds/ folders brought it; see core::FindInstallers.
  std::optional<ReleaseKey> rival;  // One that was installed at the same time, and may have done so instead.

  bool operator==(const LiveCrd&) const = default;
};
using LiveCrds = std::map<std::string, LiveCrd>;

// What a pointer points to never changes, so an equal pointer means equal contents.
struct LiveData {
  std::optional<std::string> scope;  // The namespace that has been listed, or empty for all.
  std::map<std::string, std::shared_ptr<const NamespaceData>> namespaces;
  std::set<std::string> with_cluster_holders;  // The namespaces that have a cluster-scoped holder.
  std::shared_ptr<const LiveCrds> crds;        // Null until they have been listed.

  // For the marks that a record in another namespace asks for: the one release that has them.
  std::map<ReleaseKey, ReleaseKey> mark_owners;

  // The release whose objects bear `mark`.
  ReleaseKey OwnerOf(const ReleaseKey& mark) const {
    const ReleaseKey* owner = FindOrNull(mark_owners, mark);
    return owner == nullptr ? mark : *owner;
  }
  // Null unless `ns` has been listed.
  const NamespaceData* In(const std::string& ns) const {
    static const NamespaceData kEmpty;
    if (!scope || (!scope->empty() && *scope != ns)) return nullptr;
    const auto* found = FindOrNull(namespaces, ns);
    return found == nullptr ? &kEmpty : found->get();
  }
  const Claim* FindClaim(const ObjectRef& ref) const {
    const auto* found = In(ref.ns) == nullptr ? nullptr : FindOrNull(In(ref.ns)->claims, ref.name);
    return found == nullptr ? nullptr : found->get();
  }
  const LiveCrd* FindCrd(const std::string& name) const { return crds ? FindOrNull(*crds, name) : nullptr; }

  bool operator==(const LiveData&) const = default;
};

}  // namespace belay
