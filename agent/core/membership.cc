#include "agent/core/membership.h"

#include "agent/core/marks.h"
#include "agent/core/policy_parameter.h"

namespace belay::core {
namespace {

// Its records describe another release's objects, as after a backup was restored to another namespace.
bool IsCopy(const Release& release) {
  return release.mark().ns.empty() && MarkAskedFor(release) != release.key;
}

// The entry of the claim to which a volume is bound.
const DataObject* BoundClaim(const Release& release, const LiveObject& volume) {
  const DataObject* data = volume.claim ? release.FindData(volume.claim->ref) : nullptr;
  return data != nullptr && data->existence == Existence::kLive && data->uid == volume.claim->uid ? data
                                                                                                  : nullptr;
}

}  // namespace

bool OwnsData(const Release& release, const LiveObject& object) {
  if (const DataObject* claim = BoundClaim(release, object); claim != nullptr && claim->IsGuarded())
    return true;
  const DataObject* data = release.FindData(object.ref);
  if (data != nullptr && IsClaim(object.ref) && data->existence == Existence::kLive &&
      data->uid == object.uid && !(release.tracking && IsListed(data->origin))) {
    return data->IsGuarded();
  }
  const bool listed = data != nullptr && IsListed(data->origin);
  if (object.mark) {
    // Operators copy a resource's annotations onto what they make for it, and stay free to delete that.
    return *object.mark == release.mark() &&
           (listed || (IsDataKind(object.ref) && object.owners.empty() && !HasCopiedMarks(release, object)));
  }
  if (!listed) return false;
  if (data->origin == Origin::kCrdFolder) return data->existence != Existence::kForeign;
  return data->origin == Origin::kHook && !object.hook_events.empty() && HasFoothold(release, object.ref.ns);
}

bool AwaitsAdoption(const ReleaseSnapshot& snapshot, const LiveData& live, const LiveObject& object) {
  const ReleaseKey& key = snapshot.release->mark();
  if (object.mark != key || !object.owners.empty() || object.ref.ns != key.ns) return false;
  const NamespaceData* home = live.In(key.ns);
  const ClaimHolder* holder = home == nullptr ? nullptr : FindOrNull(home->holders, object.ref);
  const auto& kinds = snapshot.settings.default_data_kinds;
  return (holder != nullptr && holder->takes_claims) || (kinds && kinds->contains(object.ref.group_kind()));
}

bool HasCopiedMarks(const Release& release, const LiveObject& object) {
  const std::string& place = PlaceOf(object.ref);
  return object.mark == release.mark() && IsDataKind(object.ref) && !release.tracking && !place.empty() &&
         place != release.mark().ns && release.FindData(object.ref) == nullptr;
}

bool IsKept(const Release& release, const LiveObject& object) {
  if (object.keep) return true;
  if (IsNamespace(object.ref)) return !KeptClaimsIn(release, object.ref).empty();
  const DataObject* data = object.claim ? BoundClaim(release, object) : release.FindData(object.ref);
  return data != nullptr && data->keep && !IsClaim(object.ref);
}

bool HasFoothold(const Release& release, const std::string& ns) {
  // Nothing is sighted during a first install, but its claims are watched.
  const auto is_marked_claim = [&](const DataObject& data) {
    return IsClaim(data.ref) && data.ref.ns == ns && data.origin == Origin::kManifest &&
           data.existence == Existence::kLive;
  };
  return ns.empty() || ns == release.key.ns ||
         std::ranges::any_of(release.ledger.sightings,
                             [&](const Sighting& seen) { return seen.ref.ns == ns; }) ||
         (ns == release.mark().ns && std::ranges::any_of(release.ledger.data, is_marked_claim));
}

bool HasClusterFoothold(const Release& release) {
  return std::ranges::any_of(release.ledger.sightings, [](const Sighting& seen) {
    return seen.ref.ns.empty() && !IsNamespace(seen.ref);
  });
}

std::set<std::string> NamespacesWithData(const Release& release, const LiveData& live) {
  std::set<std::string> namespaces;
  const NamespaceData* home = live.In(release.key.ns);
  const ReleaseKey& mark = release.mark();
  if (live.In(mark.ns) != nullptr && live.In(mark.ns)->marked.contains(mark)) namespaces.insert(mark.ns);
  if (release.level != Level::kProtected) return namespaces;
  // Claims that were never traced to it may be its own, unless the namespace has been made anew since.
  const bool may_have_claims = home != nullptr && !home->claims.empty() && !release.revisions.empty() &&
                               !IsFromEarlierNamespace(release.revisions.back(), home->uid);
  if (!release.tracking && !IsCopy(release) && (release.HasRecords() || may_have_claims))
    namespaces.insert(release.key.ns);
  for (const DataObject& data : release.ledger.data) {
    if (IsClaim(data.ref) && data.existence == Existence::kLive &&
        !(release.tracking && IsListed(data.origin)))
      namespaces.insert(data.ref.ns);
  }
  for (const Sighting& seen : release.ledger.sightings) {
    if (seen.ref.ns.empty() || namespaces.contains(seen.ref.ns)) continue;
    const bool has_claims = live.In(seen.ref.ns) != nullptr && !live.In(seen.ref.ns)->claims.empty();
    const bool installed = release.HasRecords() || (release.tracking && has_claims);
    if ((installed && release.FindData(seen.ref) != nullptr) ||
        (seen.ref.kind == "StatefulSet" && has_claims))
      namespaces.insert(seen.ref.ns);
  }
  return namespaces;
}

std::set<std::string> NamespacesInUse(const Release& release) {
  std::set<std::string> namespaces;
  if (release.level == Level::kObserved || !release.IsInstalled() || IsCopy(release)) return namespaces;
  for (const Sighting& seen : release.ledger.sightings) namespaces.insert(seen.ref.ns);
  if (!release.tracking) {
    namespaces.insert(release.key.ns);
  } else if (release.tracking->trusted) {
    for (const ManifestObject& object : release.tracking->objects) namespaces.insert(object.ref.ns);
  }
  namespaces.erase("");
  return namespaces;
}

bool Needs(const Release& release, const LiveData& live, const LiveObject& object) {
  if (release.level == Level::kObserved || !release.IsInstalled() || object.mark == release.mark())
    return false;
  if (const DataObject* own = release.FindData(object.ref); own != nullptr && own->MayExist() && !object.mark)
    return false;
  if (IsNamespace(object.ref)) return NamespacesInUse(release).contains(object.ref.name);
  const LiveCrd* crd = IsCrd(object.ref) ? live.FindCrd(object.ref.name) : nullptr;
  return crd != nullptr && std::ranges::any_of(release.ledger.sightings, [&](const Sighting& seen) {
           return seen.ref.group_kind() == crd->defines;
         });
}

bool IsLeftResource(const Release& release, const DataObject& data) {
  if (release.level != Level::kProtected || data.existence != Existence::kLive || IsDataKind(data.ref))
    return false;
  if (release.removal && !release.removal->let_go) return data.read_keep || data.keep;
  return !release.HasRecords() || FindBy(release.ledger.sightings, &Sighting::uid, data.uid) == nullptr;
}

std::vector<ObjectRef> ResourcesIn(const Release& release, const LiveData& live, const LiveObject& object) {
  const LiveCrd* crd = IsCrd(object.ref) ? live.FindCrd(object.ref.name) : nullptr;
  std::vector<ObjectRef> resources;
  if (crd == nullptr && !IsNamespace(object.ref)) return resources;
  for (const DataObject& data : release.ledger.data) {
    const bool inside =
        crd != nullptr ? data.ref.group_kind() == crd->defines : data.ref.ns == object.ref.name;
    if (inside && data.existence == Existence::kLive && !IsDataKind(data.ref)) resources.push_back(data.ref);
  }
  return resources;
}

std::vector<ObjectRef> ResourcesLeftIn(const Release& release, const LiveData& live,
                                       const LiveObject& object) {
  return Filtered(ResourcesIn(release, live, object),
                  [&](const ObjectRef& ref) { return IsLeftResource(release, *release.FindData(ref)); });
}

std::vector<ObjectRef> KeptClaimsIn(const Release& release, const ObjectRef& ref) {
  const DataObject* holder = release.FindData(ref);
  const TakenClaims* taken =
      holder != nullptr && (holder->keep || IsStatefulSet(ref)) && holder->takes ? &*holder->takes : nullptr;
  std::vector<ObjectRef> kept;
  if (taken == nullptr && !IsNamespace(ref)) return kept;
  for (const DataObject& data : release.ledger.data) {
    if (data.keep && IsClaim(data.ref) &&
        (taken == nullptr ? data.ref.ns == ref.name : Contains(taken->refs, data.ref)))
      kept.push_back(data.ref);
  }
  return kept;
}

bool TakesGuardedClaims(const Release& release, const LiveData& live, const LiveObject& object,
                        bool only_kept) {
  const NamespaceData* place = IsStatefulSet(object.ref) ? live.In(object.ref.ns) : nullptr;
  const ClaimHolder* holder = place == nullptr ? nullptr : FindOrNull(place->holders, object.ref);
  if (holder == nullptr || !holder->takes_claims || !object.owners.empty()) return false;
  return std::ranges::any_of(std::views::keys(holder->claims), [&](const std::string& name) {
    const DataObject* claim = release.FindData(ClaimRef(object.ref.ns, name));
    return claim != nullptr && claim->existence == Existence::kLive && claim->IsGuarded() &&
           (claim->keep || !only_kept);
  });
}

std::vector<ObjectRef> LostClaims(const Release& release) {
  std::vector<ObjectRef> lost;
  for (const DataObject& data : release.ledger.data) {
    if (IsClaim(data.ref) && !IsListed(data.origin) && data.existence == Existence::kGone)
      lost.push_back(data.ref);
  }
  return lost;
}

bool HasGuardedClaim(const Release& release, const LiveObject& object) {
  return std::ranges::any_of(release.ledger.data, [&](const DataObject& data) {
    return IsClaim(data.ref) && data.existence == Existence::kLive && data.IsGuarded() &&
           (data.uid == (object.claim ? object.claim->uid : object.uid) ||
            (IsNamespace(object.ref) && data.ref.ns == object.ref.name));
  });
}

}  // namespace belay::core
