#include "agent/runtime/live_index.h"

#include "agent/base/status.h"
#include "agent/core/crd_installers.h"
#include "agent/core/ledger.h"
#include "agent/core/marks.h"
#include "agent/kube/object.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {
namespace {

// Keeps what the functions below read, as text, which takes a fifth of the room while a list is gathered.
void KeepIndexedFields(json& object) {
  json kept = json::object();
  for (const char* pointer :
       {"/metadata/namespace", "/metadata/name", "/metadata/uid", "/metadata/creationTimestamp",
        "/metadata/resourceVersion", "/metadata/deletionTimestamp", "/metadata/ownerReferences",
        "/metadata/annotations/meta.helm.sh~1release-name",
        "/metadata/annotations/meta.helm.sh~1release-namespace",
        "/metadata/annotations/helm.sh~1resource-policy", "/metadata/annotations/helm.sh~1hook",
        "/metadata/annotations/belay.dev~1allow-delete", "/spec/volumeName",
        "/spec/resources/requests/storage", "/spec/replicas", "/spec/ordinals",
        "/spec/persistentVolumeClaimRetentionPolicy", "/status/phase", "/status/capacity/storage"}) {
    if (const json& value = At(object, pointer); !value.is_null()) kept[json::json_pointer(pointer)] = value;
  }
  for (const json& each : At(object, "/spec/volumeClaimTemplates"))
    kept["spec"]["volumeClaimTemplates"].push_back({{"metadata", {{"name", Text(each, "/metadata/name")}}}});
  for (const json& entry : At(object, "/metadata/managedFields"))
    kept["metadata"]["managedFields"].push_back({{"manager", Text(entry, "/manager")}});
  object = DumpJson(kept);
}

Claim ToClaim(const json& object, LiveObject live) {
  // A tenant can name any volume, but only the controller says that it is bound.
  const bool bound = Text(object, "/status/phase") == "Bound";
  const std::string capacity = Text(object, "/status/capacity/storage");
  return {std::move(live.uid),
          live.created,
          std::move(live.mark),
          std::move(live.owners),
          bound ? Text(object, "/spec/volumeName") : "",
          capacity.empty() ? Text(object, "/spec/resources/requests/storage") : capacity,
          live.keep,
          live.allow_delete,
          !live.hook_events.empty(),
          live.terminating};
}

StatefulSet ToStatefulSet(const json& object, LiveObject live) {
  StatefulSet set{
      .uid = std::move(live.uid),
      .mark = std::move(live.mark),
      .owners = std::move(live.owners),
      .first_ordinal = static_cast<int>(Number(object, "/spec/ordinals/start")),
      .replicas = static_cast<int>(Number(object, "/spec/replicas", 1)),
      .deletes_claims = Text(object, "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete",
      .deletes_scaled_claims =
          Text(object, "/spec/persistentVolumeClaimRetentionPolicy/whenScaled") == "Delete",
      .keep = live.keep};
  for (const json& each : At(object, "/spec/volumeClaimTemplates"))
    set.templates.push_back(Text(each, "/metadata/name"));
  return set;
}

LiveCrd ToLiveCrd(const json& object, LiveObject live) {
  LiveCrd crd{std::move(live.uid), live.created, std::move(live.mark), !live.hook_events.empty(), live.keep};
  for (const json& entry : At(object, "/metadata/managedFields"))
    crd.managers.insert(Text(entry, "/manager"));
  return crd;
}

// What each release lists, worked out once.
class Listings {
 public:
  Listings(const Inventory& inventory, const LiveData& live) : inventory_(inventory), live_(live) {}

  bool Has(const ReleaseKey& mark, const ObjectRef& ref) {
    const auto [listed, is_new] = listed_.try_emplace(mark);
    if (is_new) listed->second = core::ObjectsListed(*inventory_.Known(live_.OwnerOf(mark)));
    return listed->second.Contains(ref);
  }

 private:
  const Inventory& inventory_;
  const LiveData& live_;
  std::map<ReleaseKey, ObjectSet> listed_;
};

// Returns whether `map` has changed.
template <typename Value>
bool Assign(std::map<std::string, Value>& map, const std::string& name, std::optional<Value> value) {
  if (!value) return map.erase(name) > 0;
  if (const Value* known = FindOrNull(map, name); known != nullptr && *known == *value) return false;
  map.insert_or_assign(name, *std::move(value));
  return true;
}

}  // namespace

kube::Target LiveIndex::TargetOf(Kind kind) {
  if (kind == Kind::kClaim) return VolumeClaims();
  if (kind == Kind::kStatefulSet) return {"apps", "v1", "statefulsets"};
  if (kind == Kind::kNamespace) return {"", "v1", "namespaces"};
  return {"apiextensions.k8s.io", "v1", "customresourcedefinitions"};
}

kube::ListOptions LiveIndex::OptionsFor(Kind kind) {
  return {.metadata_only = kind == Kind::kNamespace || kind == Kind::kCrd, .slim = KeepIndexedFields};
}

bool LiveIndex::Put(Kind kind, kube::Change change, const json& object) {
  const bool exists = change != kube::Change::kDeleted;
  LiveObject live = kube::ToLiveObject(object, {});
  const ObjectRef ref = live.ref;
  if (kind == Kind::kCrd) {
    const LiveCrd* known = FindOrNull(crds_, ref.name);
    LiveCrd crd = ToLiveCrd(object, std::move(live));
    if (known != nullptr && known->uid != crd.uid) known = nullptr;
    crd.watched = known != nullptr ? known->watched : listed_.contains(kind);
    crd.first_version = known != nullptr ? known->first_version : Text(object, "/metadata/resourceVersion");
    return Assign(crds_, ref.name, exists ? std::optional(std::move(crd)) : std::nullopt);
  }
  const std::string& ns = kind == Kind::kNamespace ? ref.name : ref.ns;
  Contents& contents = namespaces_[ns];
  bool changed = false;
  if (kind == Kind::kNamespace) {
    const std::string uid = exists ? live.uid : "";
    changed = std::exchange(contents.uid, uid) != uid;
    contents.created = live.created;
  } else if (kind == Kind::kStatefulSet) {
    StatefulSet set = ToStatefulSet(object, std::move(live));
    const bool holds = exists && !set.templates.empty();
    changed = Assign(contents.stateful_sets, ref.name, holds ? std::optional(std::move(set)) : std::nullopt);
  } else if (exists) {
    Claim claim = ToClaim(object, std::move(live));
    std::shared_ptr<const Claim>& known = contents.claims[ref.name];
    changed = !known || *known != claim;
    if (changed) known = std::make_shared<const Claim>(std::move(claim));
  } else {
    changed = contents.claims.erase(ref.name) > 0;
  }
  if (changed) changed_.insert(ns);
  if (!changed && contents.uid.empty() && contents.claims.empty() && contents.stateful_sets.empty())
    namespaces_.erase(ns);
  return changed;
}

void LiveIndex::Replace(Kind kind, const std::vector<json>& items) {
  const MutexLock lock(mutex_);
  listed_.erase(kind);
  if (kind == Kind::kCrd) crds_.clear();
  for (auto& [ns, contents] : namespaces_) {
    if (kind == Kind::kClaim) contents.claims.clear();
    if (kind == Kind::kStatefulSet) contents.stateful_sets.clear();
    if (kind == Kind::kNamespace) contents.uid.clear();
    changed_.insert(ns);
  }
  for (const json& text : items)
    Put(kind, kube::Change::kAdded, ParseJson(text.get_ref<const std::string&>()).value_or(json()));
  listed_.insert(kind);
}

bool LiveIndex::Apply(Kind kind, kube::Change change, const json& object) {
  const MutexLock lock(mutex_);
  return Put(kind, change, object);
}

void LiveIndex::BuildNamespace(const std::string& ns, Contents contents, const kube::Client& client,
                               const Catalog& catalog, const Inventory& inventory) {
  std::vector<OwnerRef> unvisited;
  for (const auto& [name, claim] : contents.claims) Append(unvisited, claim->owners);
  for (const auto& [name, set] : contents.stateful_sets) Append(unvisited, set.owners);
  core::Owners known = std::move(owners_[ns]);
  core::Owners owners;
  std::set<std::string> visited;
  while (!unvisited.empty()) {
    const OwnerRef owner = std::move(unvisited.back());
    unvisited.pop_back();
    if (IsPod(owner.ref) || !visited.insert(owner.uid).second) continue;
    if (auto read = known.extract(owner.uid)) {
      owners.insert(std::move(read));
    } else if (const auto live = kube::ReadLiveObject(client, catalog, owner.ref); live.ok() && *live) {
      if ((*live)->uid == owner.uid)
        owners[owner.uid] = {
            .ref = (*live)->ref, .uid = owner.uid, .mark = (*live)->mark, .owners = (*live)->owners};
    } else if (!live.ok() || catalog.Find(owner.ref.group_kind()) == nullptr) {
      // It counts as an owner all the same, and is read again after the next change.
      unfinished_.insert(ns);
      owners[owner.uid] = {.ref = catalog.Scoped(owner.ref), .uid = owner.uid};
    }
    if (const LiveObject* above = FindOrNull(owners, owner.uid)) Append(unvisited, above->owners);
  }

  NamespaceData data{std::move(contents.uid), contents.created, std::move(contents.claims)};
  core::TraceClaims(ns, contents.stateful_sets, owners, data);
  Listings listings(inventory, built_);
  const auto note = [&](const ObjectRef& ref, const auto& object) {
    if (object.mark && object.owners.empty() && !listings.Has(*object.mark, ref))
      data.unadopted.emplace(ref, *object.mark);
  };
  for (const auto& [name, claim] : data.claims) note(ClaimRef(ns, name), *claim);
  for (const auto& [name, set] : contents.stateful_sets) note({"apps", "StatefulSet", ns, name}, set);

  owners_.erase(ns);
  if (!owners.empty() && !unfinished_.contains(ns)) owners_[ns] = std::move(owners);
  built_.with_cluster_holders.erase(ns);
  if (std::ranges::any_of(std::views::keys(data.holders),
                          [](const ObjectRef& ref) { return ref.ns.empty(); }))
    built_.with_cluster_holders.insert(ns);
  if (data.uid.empty() && data.claims.empty() && data.holders.empty()) {
    built_.namespaces.erase(ns);
  } else if (std::shared_ptr<const NamespaceData>& shared = built_.namespaces[ns];
             !shared || *shared != data) {
    shared = std::make_shared<const NamespaceData>(std::move(data));
  }
}

LiveData LiveIndex::Build(const kube::Client& client, const Catalog& catalog, const Inventory& inventory) {
  std::set<std::string> changed = std::exchange(unfinished_, {});
  // With some releases unread, marks could go to the wrong one.
  if (scope_.empty()) built_.mark_owners = core::FindMarkOwners(*inventory.AllKnown());
  Listings listings(inventory, built_);
  for (const auto& [ns, data] : built_.namespaces) {
    const auto is_adopted = [&](const auto& each) { return listings.Has(each.second, each.first); };
    if (std::ranges::any_of(data->unadopted, is_adopted)) changed.insert(ns);
  }
  std::map<std::string, Contents> contents;
  std::optional<LiveCrds> crds;
  {
    const MutexLock lock(mutex_);
    complete_ = listed_.size() == kKinds.size();
    if (listed_.contains(Kind::kCrd)) crds = crds_;
    if (listed_.contains(Kind::kClaim) && listed_.contains(Kind::kStatefulSet)) {
      built_.scope = scope_;
      changed.merge(std::exchange(changed_, {}));
    }
    for (const std::string& ns : changed) {
      const Contents& now = contents[ns] = namespaces_[ns];
      if (now.uid.empty() && now.claims.empty() && now.stateful_sets.empty()) namespaces_.erase(ns);
    }
  }
  for (auto& [ns, each] : contents) BuildNamespace(ns, std::move(each), client, catalog, inventory);
  if (!crds) return built_;
  for (const auto& [kind, resource] : catalog.resources) {
    if (LiveCrd* crd = FindOrNull(*crds, resource.plural + "." + resource.group)) crd->defines = kind;
  }
  // With some releases unread, a CRD could go to the wrong one.
  if (scope_.empty()) core::FindInstallers(*inventory.AllKnown(), *crds);
  if (!built_.crds || *built_.crds != *crds) built_.crds = std::make_shared<const LiveCrds>(*std::move(crds));
  return built_;
}

absl::Status ReadLiveData(const kube::Client& client, const Catalog& catalog, Inventory& inventory,
                          const std::string& ns) {
  LiveIndex index(ns);
  for (const LiveIndex::Kind kind :
       {LiveIndex::Kind::kClaim, LiveIndex::Kind::kStatefulSet, LiveIndex::Kind::kCrd}) {
    const kube::Target target = LiveIndex::TargetOf(kind).In(kind == LiveIndex::Kind::kCrd ? "" : ns);
    const auto items = kube::ListAll(client, target, LiveIndex::OptionsFor(kind));
    if (absl::IsPermissionDenied(items.status())) continue;
    BELAY_RETURN_IF_ERROR(items.status());
    index.Replace(kind, *items);
  }
  inventory.SetLiveData(index.Build(client, catalog, inventory));
  return absl::OkStatus();
}

}  // namespace belay::runtime
