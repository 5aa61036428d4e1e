#include "agent/operations/teardown/reader.h"

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/runtime/resources.h"
#include "agent/runtime/tracker.h"
#include "agent/trash/volume_marks.h"

namespace belay::teardown {
namespace {

// Metadata says all that matters of the other kinds, and keeps Secrets' data off the wire.
bool NeedsSpec(const GroupKind& kind) {
  const ObjectRef ref{kind.group, kind.kind};
  return IsCrd(ref) || IsExtension(ref) || IsClaim(ref) || IsVolume(ref);
}

// What Kubernetes, OpenShift or OLM put into a namespace unasked, and what holds nobody's data.
bool IsAmbient(const json& object, const ObjectRef& ref) {
  static const std::set<std::pair<std::string_view, std::string_view>> kNamed = {
      {"ServiceAccount", "default"},
      {"ServiceAccount", "builder"},
      {"ServiceAccount", "deployer"},
      {"ConfigMap", "kube-root-ca.crt"},
      {"ConfigMap", "openshift-service-ca.crt"},
      {"RoleBinding", "system:deployers"},
      {"RoleBinding", "system:image-builders"},
      {"RoleBinding", "system:image-pullers"}};
  static const std::set<GroupKind> kKinds = {
      {"", "Endpoints"}, {"coordination.k8s.io", "Lease"}, {"belay.dev", "DeletePermit"}};
  return kKinds.contains(ref.group_kind()) ||
         (IsBuiltInGroup(ref.group) && kNamed.contains({ref.kind, ref.name})) ||
         !kube::Label(object, "olm.copiedFrom").empty();
}

void AddBackend(Found& found, const json& config) {
  if (const json& service = At(config, "/service"); service.is_object()) {
    found.services.insert({"", "Service", Text(service, "/namespace"), Text(service, "/name")});
  }
  found.calls_url = found.calls_url || !Text(config, "/url").empty();
}

bool HasConversionWebhook(const json& crd) {
  return std::ranges::any_of(At(crd, "/metadata/managedFields"), [](const json& entry) {
    return At(entry, "/fieldsV1/f:spec/f:conversion/f:webhook").is_object();
  });
}

void AddManagers(Found& found, const json& object) {
  for (const json& entry : At(object, "/metadata/managedFields")) {
    const std::string manager = Text(entry, "/manager");
    if (At(entry, "/fieldsV1/f:spec").is_object()) found.writers.insert(manager);
    for (const std::string& finalizer : found.object.finalizers) {
      if (At(entry, "/fieldsV1/f:metadata/f:finalizers").contains("v:" + DumpJson(finalizer))) {
        found.finalizers[finalizer] = manager;
      }
    }
  }
}

}  // namespace

Found Reader::ToFound(const json& object, const GroupKind& kind) const {
  Found found{.object = kube::ToLiveObject(object, kind)};
  for (const auto* tracker : inventory_ ? inventory_->trackers() : std::vector<const runtime::Tracker*>()) {
    const std::string name = tracker->TrackedBy(object);
    if (!name.empty())
      found.tracked_by = {std::string(tracker->engine()), tracker->terms().kind.kind + " " + name};
  }
  found.ambient = IsAmbient(object, found.object.ref);
  AddManagers(found, object);
  if (kind == GroupKind{"", "Secret"}) {
    if (const auto version = runtime::ToRecordVersion(object)) found.record_of = version->release;
  } else if (kind == kCrdKind) {
    found.defines = {Text(object, "/spec/group"), Text(object, "/spec/names/kind")};
    AddBackend(found, At(object, "/spec/conversion/webhook/clientConfig"));
    for (const json& version : At(object, "/spec/versions")) {
      if (Flag(version, "/storage") && Text(object, "/spec/conversion/strategy") == "Webhook")
        found.storage_version = Text(version, "/name");
    }
  } else if (IsClaim(found.object.ref)) {
    // A tenant can name any volume, but only the controller says that it is bound.
    if (Text(object, "/status/phase") == "Bound") found.volume = Text(object, "/spec/volumeName");
  } else if (IsVolume(found.object.ref)) {
    const Volume volume = trash::ToVolume(object);
    const bool trashed = volume.label == TrashLabel::kTrashed;
    found.retained = (trashed ? volume.former_policy : volume.reclaim_policy) == "Retain";
    found.held = !found.retained && (trashed || volume.label == TrashLabel::kMarked);
  } else if (IsWebhookConfiguration(found.object.ref)) {
    for (const json& webhook : At(object, "/webhooks")) {
      AddBackend(found, At(webhook, "/clientConfig"));
      found.fails_closed = found.fails_closed || Text(webhook, "/failurePolicy") != "Ignore";
    }
  } else if (IsExtension(found.object.ref)) {
    AddBackend(found, At(object, "/spec"));
    found.fails_closed = true;
  }
  return found;
}

void Reader::AvoidConversion(const Found& crd) {
  const Resource* resource = crd.defines ? catalog_->Find(*crd.defines) : nullptr;
  if (resource == nullptr || resource->version == crd.storage_version ||
      !resource->versions.contains(crd.storage_version))
    return;
  auto catalog = std::make_shared<Catalog>(*catalog_);
  catalog->resources.at(*crd.defines).version = crd.storage_version;
  catalog_ = std::move(catalog);
}

absl::StatusOr<kube::Target> Reader::TargetOf(const ObjectRef& ref) const {
  if (const Resource* resource = catalog_->Find(ref.group_kind())) return kube::TargetFor(*resource, ref);
  if (catalog_->unavailable_groups.contains(ref.group))
    return Unavailable("the API group {} is unavailable", ref.group);
  return absl::NotFoundError("the cluster does not serve the kind " + ref.kind);
}

absl::StatusOr<json> Reader::Get(const ObjectRef& ref) const {
  const absl::StatusOr<kube::Target> target = TargetOf(ref);
  absl::StatusOr<json> object = target.ok() ? client_.Get(*target) : target.status();
  if (absl::IsNotFound(object.status())) return json();
  return object;
}

absl::StatusOr<std::optional<Found>> Reader::Find(const ObjectRef& ref) const {
  const absl::StatusOr<kube::Target> target = TargetOf(ref);
  if (absl::IsNotFound(target.status())) return std::nullopt;
  BELAY_RETURN_IF_ERROR(target.status());
  if (ref.name.empty() || !kube::PathOf(*target).ok())
    return std::nullopt;  // No object can have such a name.
  if (const Resource* defined = IsCrd(ref) ? catalog_->DefinedBy(ref.name) : nullptr) {
    // A CRD's schema can run to megabytes, and only one with a conversion webhook has more to tell.
    const absl::StatusOr<json> metadata = client_.GetMetadata(*target);
    if (metadata.ok() && !HasConversionWebhook(*metadata)) {
      Found found = ToFound(*metadata, kCrdKind);
      found.defines = {defined->group, defined->kind};
      return found;
    }
  }
  const auto object = NeedsSpec(ref.group_kind()) ? client_.Get(*target) : client_.GetMetadata(*target);
  if (absl::IsNotFound(object.status())) return std::nullopt;
  BELAY_RETURN_IF_ERROR(object.status());
  return ToFound(*object, ref.group_kind());
}

absl::Status Reader::Delete(const Sighting& object) const {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, TargetOf(object.ref));
  return client_.Delete(target, {.uid = object.uid});
}

bool Reader::IsAbsent(const ObjectRef& ref) const {
  const auto live = Find(ref);
  return live.ok() && !*live;
}

absl::StatusOr<std::vector<Found>> Reader::List(const GroupKind& kind, const std::string& ns,
                                                const std::string& labels, bool owned_only) const {
  std::vector<Found> objects;
  const auto add = [&](std::string_view item) {
    if (owned_only && item.find("\"ownerReferences\"") == std::string_view::npos) return;
    if (const auto object = ParseJson(item); object.ok()) objects.push_back(ToFound(*object, kind));
  };
  const absl::StatusOr<kube::Target> target = TargetOf({kind.group, kind.kind, ns, ""});
  const kube::ListOptions options{.label_selector = labels, .metadata_only = owned_only || !NeedsSpec(kind)};
  absl::Status status = target.ok() ? kube::List(client_, *target, options, add).status() : target.status();
  if (!status.ok() && !absl::IsNotFound(status)) return status;
  return objects;
}

absl::StatusOr<std::vector<json>> Reader::ListWhole(const GroupKind& kind, const std::string& ns,
                                                    const std::string& labels) const {
  const absl::StatusOr<kube::Target> target = TargetOf({kind.group, kind.kind, ns, ""});
  if (absl::IsNotFound(target.status())) return std::vector<json>();
  BELAY_RETURN_IF_ERROR(target.status());
  return kube::ListAll(client_, *target, {.label_selector = labels});
}

absl::StatusOr<std::vector<Found>> Reader::ListExtensions() const {
  std::vector<Found> extensions;
  for (const GroupKind& kind : kExtensionKinds) {
    absl::StatusOr<std::vector<Found>> listed = List(kind);
    if (absl::IsPermissionDenied(listed.status())) continue;
    BELAY_RETURN_IF_ERROR(listed.status());
    Append(extensions, *std::move(listed));
  }
  return extensions;
}

bool Reader::IsServed(const ObjectRef& service) const {
  const absl::StatusOr<json> object = Get(service);
  if (!object.ok() || Text(*object, "/spec/type") == "ExternalName") return true;
  if (object->is_null()) return false;
  const auto slices = ListWhole({"discovery.k8s.io", "EndpointSlice"}, service.ns,
                                "kubernetes.io/service-name=" + service.name);
  return !slices.ok() || std::ranges::any_of(*slices, [](const json& slice) {
    return std::ranges::any_of(At(slice, "/endpoints"), [](const json& endpoint) {
      return Flag(endpoint, "/conditions/ready", true);
    });
  });
}

std::vector<GroupKind> Reader::StoredKinds(bool namespaced_only) const {
  std::vector<GroupKind> kinds;
  for (const auto& [kind, resource] : catalog_->resources) {
    const bool event = kind.kind == "Event" && (kind.group.empty() || kind.group == "events.k8s.io");
    if (resource.verbs.contains("list") && resource.verbs.contains("delete") && !event &&
        (resource.namespaced || !namespaced_only)) {
      kinds.push_back(kind);
    }
  }
  return kinds;
}

}  // namespace belay::teardown
