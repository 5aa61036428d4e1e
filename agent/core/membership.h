// What the ledger says of one live object: whether a release has it, or needs it.
#pragma once

#include "agent/model/snapshot.h"

namespace belay::core {

// Whether `object` is data that the release guards. A record's word alone is not enough.
bool OwnsData(const Release& release, const LiveObject& object);

// Whether it would be data, and bears the marks of a release that has yet to list it, as after `let-go --to`.
bool AwaitsAdoption(const ReleaseSnapshot& snapshot, const LiveData& live, const LiveObject& object);

// Whether it bears the release's marks in a namespace where the release never had it, as a restored copy
// does.
bool HasCopiedMarks(const Release& release, const LiveObject& object);

// Whether it is marked helm.sh/resource-policy: keep, or its deletion would take such a claim of the release
// along.
bool IsKept(const Release& release, const LiveObject& object);

// Whether a record may speak for unmarked objects in `ns`: its own, or one where the release's marks were
// seen.
bool HasFoothold(const Release& release, const std::string& ns);
// Whether its marks were seen on an object that only a writer with cluster-wide rights can make.
bool HasClusterFoothold(const Release& release);

// The namespaces whose deletion would take the release's records or claims along.
std::set<std::string> NamespacesWithData(const Release& release, const LiveData& live);
// Those in which a guarded release has anything at all.
std::set<std::string> NamespacesInUse(const Release& release);

// Whether `object` is a Namespace or a CRD, not the release's own, whose deletion takes objects of the
// release along.
bool Needs(const Release& release, const LiveData& live, const LiveObject& object);

// The release's stateful resources that would go with this Namespace or CRD. No watch follows them, so they
// may have gone.
std::vector<ObjectRef> ResourcesIn(const Release& release, const LiveData& live, const LiveObject& object);
// Those of them that Needs misses: hooks, and what a revision dropped, a removal kept or let-go left.
std::vector<ObjectRef> ResourcesLeftIn(const Release& release, const LiveData& live,
                                       const LiveObject& object);
bool IsLeftResource(const Release& release, const DataObject& data);

// The claims marked keep that would go with this Namespace, StatefulSet or owner.
std::vector<ObjectRef> KeptClaimsIn(const Release& release, const ObjectRef& ref);

// Whether it is a StatefulSet whose deletion deletes the release's claims, whosever marks it bears.
bool TakesGuardedClaims(const Release& release, const LiveData& live, const LiveObject& object,
                        bool only_kept = false);

// The claims that no manifest lists, and that went without authority.
std::vector<ObjectRef> LostClaims(const Release& release);

// Whether it is a guarded claim of the release, or its volume or its Namespace.
bool HasGuardedClaim(const Release& release, const LiveObject& object);

// Whether it was journaled in an earlier Namespace of the name than the one with this UID.
inline bool IsFromEarlierNamespace(const Revision& revision, const std::string& uid) {
  return !revision.namespace_uid.empty() && revision.namespace_uid != uid;
}

}  // namespace belay::core
