#include "agent/kube/object.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "agent/base/status.h"

namespace belay::kube {
namespace {

// Helm trims and lower-cases its annotations before it compares them.
std::string AsHelmReads(std::string word) {
  absl::StripAsciiWhitespace(&word);
  absl::AsciiStrToLower(&word);
  return word;
}

std::string GroupOf(const std::string& api_version) {
  const std::size_t slash = api_version.find('/');
  return slash == std::string::npos ? "" : api_version.substr(0, slash);
}

}  // namespace

std::string Label(const json& object, std::string_view key) {
  return Text(Member(At(object, "/metadata/labels"), std::string(key)), "");
}

std::string Annotation(const json& object, std::string_view key) {
  return Text(Member(At(object, "/metadata/annotations"), std::string(key)), "");
}

bool HasCondition(const json& object, std::string_view type) {
  return std::ranges::any_of(At(object, "/status/conditions"), [&](const json& condition) {
    return Text(condition, "/type") == type && Text(condition, "/status") == "True";
  });
}

ObjectRef RefOf(const json& object, const std::string& ns) {
  ObjectRef ref{GroupOf(Text(object, "/apiVersion")), Text(object, "/kind"),
                Text(object, "/metadata/namespace"), Text(object, "/metadata/name")};
  if (ref.ns.empty()) ref.ns = ns;
  if (IsBuiltInClusterScoped(ref.group_kind())) ref.ns.clear();
  return ref;
}

LiveObject ToLiveObject(const json& object, const GroupKind& kind) {
  const json& metadata = At(object, "/metadata");
  LiveObject live{.ref = {kind.group, kind.kind, Text(metadata, "/namespace"), Text(metadata, "/name")},
                  .uid = Text(metadata, "/uid"),
                  .resource_version = Text(metadata, "/resourceVersion"),
                  .created = TimeAt(metadata, "/creationTimestamp"),
                  .terminating = !Text(metadata, "/deletionTimestamp").empty(),
                  .keep = AsHelmReads(Annotation(object, "helm.sh/resource-policy")) == "keep",
                  .allow_delete = Annotation(object, "belay.dev/allow-delete") == "true",
                  .finalizers = Texts(metadata, "/finalizers"),
                  .status_label = Text(metadata, "/labels/status"),
                  .selected_node = Annotation(object, "volume.kubernetes.io/selected-node")};
  if (live.ref.name.empty()) live.generate_name = Text(metadata, "/generateName");
  live.keep_misspelt = live.keep && Annotation(object, "helm.sh/resource-policy") != "keep";
  if (IsVolume(live.ref) && Text(object, "/status/phase") == "Bound") {
    const json& claim = At(object, "/spec/claimRef");
    live.claim = {ClaimRef(Text(claim, "/namespace"), Text(claim, "/name")), Text(claim, "/uid")};
  }
  ReleaseKey mark{Annotation(object, "meta.helm.sh/release-namespace"),
                  Annotation(object, "meta.helm.sh/release-name")};
  if (!mark.ns.empty() && !mark.name.empty()) live.mark = std::move(mark);
  live.hook_events = absl::StrSplit(Annotation(object, "helm.sh/hook"), ',', absl::SkipWhitespace());
  std::ranges::transform(live.hook_events, live.hook_events.begin(), AsHelmReads);
  for (const json& owner : At(metadata, "/ownerReferences")) {
    if (Text(owner, "/name").empty()) continue;
    live.owners.push_back(
        {{GroupOf(Text(owner, "/apiVersion")), Text(owner, "/kind"), live.ref.ns, Text(owner, "/name")},
         Text(owner, "/uid")});
  }
  return live;
}

std::string ManagerOfMarks(const json& object) {
  const json* last = nullptr;
  for (const json& entry : At(object, "/metadata/managedFields")) {
    const bool marks =
        Text(entry, "/operation") == "Apply" &&
        At(entry, "/fieldsV1/f:metadata/f:annotations").contains("f:meta.helm.sh/release-name");
    if (marks && (last == nullptr || TimeAt(entry, "/time") > TimeAt(*last, "/time"))) last = &entry;
  }
  return last == nullptr ? "" : Text(*last, "/manager");
}

absl::StatusOr<std::optional<LiveObject>> ReadLiveObject(const Client& client, const Catalog& catalog,
                                                         const ObjectRef& ref) {
  const Resource* resource = catalog.Find(ref.group_kind());
  if (resource == nullptr) {
    if (!catalog.resources.empty() && !catalog.unavailable_groups.contains(ref.group)) return std::nullopt;
    return Unavailable("cannot read {}: its API group is unavailable", ref);
  }
  // The server's 404 for this would pass for an absent object.
  if (resource->namespaced && ref.ns.empty())
    return InvalidArgument("cannot read {} without its namespace", ref);
  const Target target = TargetFor(*resource, ref);
  if (ref.name.empty() || !PathOf(target).ok()) return std::nullopt;  // No object can have such a name.
  const absl::StatusOr<json> object = client.GetMetadata(target);
  if (absl::IsNotFound(object.status())) return std::nullopt;
  BELAY_RETURN_IF_ERROR(object.status());
  return ToLiveObject(*object, ref.group_kind());
}

}  // namespace belay::kube
