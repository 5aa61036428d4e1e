#include "agent/operations/storage_provider.h"

#include "agent/base/status.h"
#include "agent/core/history.h"
#include "agent/core/teardown.h"
#include "agent/core/teardown_storage.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/runtime/tracker.h"

namespace belay::operations {
namespace {

using teardown::StorageEvidence;

constexpr std::size_t kVolumesNamed = 20;

const GroupKind kCsiDriverKind{"storage.k8s.io", "CSIDriver"};
const GroupKind kStorageClassKind{"storage.k8s.io", "StorageClass"};
const GroupKind kClusterRoleKind{"rbac.authorization.k8s.io", "ClusterRole"};

bool LetsCreate(const json& role, std::string_view resource) {
  return std::ranges::any_of(At(role, "/rules"), [&](const json& rule) {
    const std::vector<std::string> verbs = Texts(rule, "/verbs");
    return Contains(Texts(rule, "/resources"), resource) &&
           (Contains(verbs, "create") || Contains(verbs, "*"));
  });
}

void AddPodSettings(std::vector<std::string>& settings, const json& workload) {
  const json& pod = At(workload, "/spec/template/spec");
  for (const json& container : At(pod, "/containers")) {
    Append(settings, Texts(container, "/command"));
    Append(settings, Texts(container, "/args"));
    for (const json& variable : At(container, "/env")) settings.push_back(Text(variable, "/value"));
  }
  for (const json& volume : At(pod, "/volumes")) settings.push_back(Text(volume, "/hostPath/path"));
}

class StorageReader {
 public:
  StorageReader(const Context& context, const Release& release) : context_(context), release_(release) {
    const auto add = [&](const auto& objects) {
      for (const auto& object : objects) listed_.insert(object.ref);
    };
    if (release.tracking) add(release.tracking->objects);
    for (const Revision* revision : {core::LastRevision(release), release.Deployed()}) {
      if (revision != nullptr) add(revision->record.contents.objects);
    }
    add(release.ledger.former);
    add(release.ledger.made_by_hooks);
  }

  absl::StatusOr<StorageEvidence> Read() && {
    const auto is_plain = [](const ObjectRef& ref) {
      return !ref.ns.empty() && teardown::IsBuiltInGroup(ref.group);
    };
    if (std::ranges::all_of(listed_, is_plain)) return StorageEvidence();
    BELAY_RETURN_IF_ERROR(ReadDrivers());
    BELAY_RETURN_IF_ERROR(ReadClassesAndRoles());
    if (teardown::MayProvideStorage(evidence_)) BELAY_RETURN_IF_ERROR(ReadWorkloads());
    return std::move(evidence_);
  }

 private:
  bool IsOwn(const json& object, const GroupKind& kind) const {
    const LiveObject live = kube::ToLiveObject(object, kind);
    if (FindBy(release_.ledger.made_by_hooks, &Sighting::uid, live.uid) != nullptr) return true;
    const runtime::Tracker* tracker = context_.inventory.TrackerOf(release_);
    return tracker != nullptr ? tracker->ReadMarks(*release_.tracking, object, kind).tracked
                              : live.mark == release_.mark();
  }

  // Null unless it exists and is the release's.
  absl::StatusOr<json> ReadOwn(const ObjectRef& ref) const {
    const Resource* resource = catalog_->Find(ref.group_kind());
    if (resource == nullptr || ref.name.empty() || !kube::PathOf(kube::TargetFor(*resource, ref)).ok())
      return json();
    absl::StatusOr<json> object = context_.client.Get(kube::TargetFor(*resource, ref));
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(object.status()));
    if (!object.ok() || !IsOwn(*object, ref.group_kind())) return json();
    return object;
  }

  absl::Status ReadDrivers() {
    const auto items =
        kube::ListAll(context_.client, {kCsiDriverKind.group, "v1", "csidrivers"}, {.metadata_only = true});
    const auto is_driver = [](const ObjectRef& ref) { return ref.group_kind() == kCsiDriverKind; };
    // A tenant's release has custom resources, and no driver.
    if (absl::IsPermissionDenied(items.status()) && std::ranges::none_of(listed_, is_driver))
      return absl::OkStatus();
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(items.status()));
    for (const json& item : items.value_or(std::vector<json>())) {
      const LiveObject live = kube::ToLiveObject(item, kCsiDriverKind);
      StorageEvidence::Driver& driver = evidence_.drivers[live.ref.name];
      driver.own = IsOwn(item, kCsiDriverKind);
      for (const OwnerRef& owner : live.owners) {
        if (std::ranges::none_of(listed_, [&](const ObjectRef& ref) { return SameObject(ref, owner.ref); }))
          continue;
        BELAY_ASSIGN_OR_RETURN(const json above, ReadOwn(owner.ref));
        driver.own = driver.own || Text(above, "/metadata/uid") == owner.uid;
      }
      driver.foreign = !driver.own && live.mark;
      driver.created = live.created;
      for (const json& entry : At(item, "/metadata/managedFields"))
        driver.managers.insert(Text(entry, "/manager"));
    }
    return absl::OkStatus();
  }

  absl::Status ReadClassesAndRoles() {
    for (const ObjectRef& ref : listed_) {
      if (ref.group_kind() != kStorageClassKind && ref.group_kind() != kClusterRoleKind) continue;
      BELAY_ASSIGN_OR_RETURN(const json object, ReadOwn(ref));
      if (const std::string name = Text(object, "/provisioner"); !name.empty())
        evidence_.provisioners.insert(name);
      if (LetsCreate(object, "persistentvolumes")) evidence_.may_create_volumes = true;
      if (LetsCreate(object, "csidrivers")) {
        evidence_.may_create_drivers = std::min(evidence_.may_create_drivers.value_or(Time::max()),
                                                TimeAt(object, "/metadata/creationTimestamp"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadWorkloads() {
    std::set<std::string> namespaces;
    for (const ObjectRef& ref : listed_) {
      if (ref.group != "apps") continue;
      BELAY_ASSIGN_OR_RETURN(const json workload, ReadOwn(ref));
      if (workload.is_null()) continue;
      evidence_.workloads.insert(ref.name);
      AddPodSettings(evidence_.settings, workload);
      if (evidence_.may_create_drivers) namespaces.insert(ref.ns);
    }
    for (const std::string& ns : namespaces) {
      BELAY_ASSIGN_OR_RETURN(const std::vector<json> sets,
                             kube::ListAll(context_.client, {"apps", "v1", "daemonsets", ns}));
      for (const json& set : sets) {
        if (kube::ToLiveObject(set, {}).mark.value_or(release_.mark()) == release_.mark())
          AddPodSettings(evidence_.settings_beside, set);
      }
    }
    return absl::OkStatus();
  }

  const Context& context_;
  const Release& release_;
  const std::shared_ptr<const Catalog> catalog_ = context_.discovery.Get();
  std::set<ObjectRef> listed_;
  StorageEvidence evidence_;
};

struct ServedVolume {
  LiveObject object;
  std::string driver;
};

absl::StatusOr<std::vector<ServedVolume>> ListServed(const Context& context,
                                                     const StorageEvidence& evidence) {
  std::vector<ServedVolume> served;
  const auto add = [&](std::string_view item) {
    const json volume = ParseJson(item).value_or(json());
    for (const std::string& driver :
         {Text(volume, "/spec/csi/driver"), kube::Annotation(volume, "pv.kubernetes.io/migrated-to"),
          kube::Annotation(volume, "pv.kubernetes.io/provisioned-by")}) {
      if (!teardown::Provides(evidence, driver)) continue;
      served.push_back({kube::ToLiveObject(volume, {"", "PersistentVolume"}), driver});
      return;
    }
  };
  BELAY_RETURN_IF_ERROR(kube::List(context.client, {"", "v1", "persistentvolumes"}, {}, add).status());
  return served;
}

// By the claim's UID.
std::map<std::string, ReleaseKey> ReleasesOfClaims(const Context& context) {
  std::map<std::string, ReleaseKey> releases;
  for (const auto known = context.inventory.AllKnown(); const auto& release : *known) {
    for (const DataObject& data : release->ledger.data) {
      if (IsClaim(data.ref) && data.existence == Existence::kLive) releases.emplace(data.uid, release->key);
    }
  }
  return releases;
}

}  // namespace

absl::StatusOr<std::vector<v1::DependentVolume>> FindDependentVolumes(Context& context, const Caller& caller,
                                                                      const ReleaseKey& key) {
  std::vector<v1::DependentVolume> volumes;
  const std::shared_ptr<const Release> release = context.inventory.Known(key);
  if (context.discovery.Get()->resources.empty()) BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  BELAY_ASSIGN_OR_RETURN(const StorageEvidence evidence, StorageReader(context, *release).Read());
  if (!teardown::MayProvideStorage(evidence)) return volumes;
  BELAY_ASSIGN_OR_RETURN(const std::vector<ServedVolume> served, ListServed(context, evidence));
  if (served.empty()) return volumes;
  if (!context.in_agent()) {
    const absl::Status read = context.inventory.RefreshNamespace("");
    if (!absl::IsPermissionDenied(read)) BELAY_RETURN_IF_ERROR(read);
    BELAY_RETURN_IF_ERROR(RefreshLedgers(context, read.ok() ? "" : key.ns));
  }

  std::map<std::string, bool> readable;
  const auto may_read = [&](const std::string& ns) {
    const auto [known, is_new] = readable.emplace(ns, false);
    if (is_new) known->second = Require(context, caller, ReadRight(ns)).ok();
    return known->second;
  };
  const std::map<std::string, ReleaseKey> releases = ReleasesOfClaims(context);
  for (const auto& [object, driver] : served) {
    const ReleaseKey* user = object.claim ? FindOrNull(releases, object.claim->uid) : nullptr;
    const bool traced =
        release->removal && FindBy(release->removal->traced, &Sighting::uid, object.uid) != nullptr;
    if (object.claim ? user != nullptr && *user == key
                     : traced || object.mark == context.inventory.Known(key)->mark())
      continue;
    v1::DependentVolume& volume = volumes.emplace_back();
    volume.set_driver(driver);
    if (!may_read("") && !(object.claim && may_read(object.claim->ref.ns))) continue;
    volume.set_volume(object.ref.name);
    if (object.claim) *volume.mutable_claim() = ToProto(object.claim->ref);
    if (user == nullptr || !(may_read("") || may_read(user->ns))) continue;
    volume.mutable_release()->set_namespace_(user->ns);
    volume.mutable_release()->set_name(user->name);
  }
  return volumes;
}

std::string DescribeDependentVolumes(const std::vector<v1::DependentVolume>& volumes) {
  std::set<std::string> drivers;
  std::vector<std::string> names;
  for (const v1::DependentVolume& volume : volumes) {
    drivers.insert(volume.driver());
    if (volume.volume().empty()) continue;
    names.push_back(volume.has_claim() ? ToString(FromProto(volume.claim()))
                                       : "the unclaimed PersistentVolume " + volume.volume());
    if (volume.has_release())
      names.back() +=
          fmt::format(" of release {}/{}", volume.release().namespace_(), volume.release().name());
  }
  const std::size_t shown = names.size();
  std::ranges::sort(names);
  if (shown > kVolumesNamed) {
    names.resize(kVolumesNamed);
    names.push_back(fmt::format("{} more that `belay status` lists", shown - kVolumesNamed));
  }
  if (shown < volumes.size())
    names.push_back(fmt::format("{} in namespaces that you may not read", volumes.size() - shown));
  return fmt::format("it provides the storage driver {}, on which others' volumes depend: {}",
                     fmt::join(drivers, " and "), fmt::join(names, ", "));
}

}  // namespace belay::operations
