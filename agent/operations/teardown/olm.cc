// Follows the Operator Lifecycle Manager's records from a Subscription to what it installed.

#include "agent/base/status.h"
#include "agent/core/teardown.h"
#include "agent/kube/object.h"
#include "agent/operations/teardown/draft.h"

namespace belay::teardown {
namespace {

constexpr const char* kGroup = "operators.coreos.com";
constexpr const char* kVersionKind = "ClusterServiceVersion";

ObjectRef RefOf(const json& object, const std::string& kind) {
  return {kGroup, kind, Text(object, "/metadata/namespace"), Text(object, "/metadata/name")};
}

std::vector<ObjectRef> CrdsOf(const json& version, const std::string& relation) {
  return Transformed(At(version, "/spec/customresourcedefinitions/" + relation),
                     [](const json& crd) { return CrdNamed(Text(crd, "/name")); });
}

void Add(Composition& composition, const LiveObject& object) {
  composition.parts.push_back({.ref = object.ref, .source = Source::kOlm, .uid = object.uid});
}

// A cluster-scoped object cannot have a namespaced owner, so OLM labels it instead.
absl::Status AddLabelled(const Reader& reader, const ObjectRef& version, Composition& composition) {
  constexpr std::size_t kMaxLabelValue = 63;
  if (version.name.size() > kMaxLabelValue) return absl::OkStatus();
  const std::string labels = fmt::format("olm.owner={},olm.owner.namespace={},olm.owner.kind={}",
                                         version.name, version.ns, kVersionKind);
  std::vector<GroupKind> kinds = {{"rbac.authorization.k8s.io", "ClusterRole"},
                                  {"rbac.authorization.k8s.io", "ClusterRoleBinding"}};
  Append(kinds, kExtensionKinds);
  for (const GroupKind& kind : kinds) {
    BELAY_ASSIGN_OR_RETURN(const std::vector<Found> owned, reader.List(kind, "", labels));
    for (const Found& found : owned) Add(composition, found.object);
  }
  return absl::OkStatus();
}

// The versions that the going Subscriptions have installed, or are installing.
absl::StatusOr<std::set<ObjectRef>> FollowSubscriptions(const Reader& reader,
                                                        const std::set<ObjectRef>& going,
                                                        Composition& composition) {
  std::set<ObjectRef> versions;
  std::set<std::string> namespaces;
  for (const ObjectRef& ref : going) {
    if (IsOlm(ref, kVersionKind)) versions.insert(ref);
    if (ref.group == kGroup) namespaces.insert(ref.ns);
  }
  for (const std::string& ns : namespaces) {
    BELAY_ASSIGN_OR_RETURN(const std::vector<json> subscriptions,
                           reader.ListWhole({kGroup, "Subscription"}, ns));
    for (const json& subscription : subscriptions) {
      const ObjectRef ref = RefOf(subscription, "Subscription");
      if (going.contains(ref)) {
        for (const char* field : {"/status/installedCSV", "/status/currentCSV"}) {
          versions.insert({kGroup, kVersionKind, ref.ns, Text(subscription, field)});
        }
        continue;
      }
      for (const ObjectRef& group : going) {
        if (IsOlm(group, "OperatorGroup") && group.ns == ref.ns)
          composition.shared.emplace(group, ToString(ref));
      }
    }
  }
  return versions;
}

}  // namespace

absl::Status AddOlmParts(const Reader& reader, const std::set<ObjectRef>& going, Composition& composition) {
  const bool has_olm_parts =
      std::ranges::any_of(going, [](const ObjectRef& ref) { return ref.group == kGroup; });
  if (!has_olm_parts && std::ranges::none_of(composition.parts, IsCrd, &Part::ref)) return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(const std::set<ObjectRef> ours, FollowSubscriptions(reader, going, composition));
  // OLM copies a version into every namespace that its operator watches.
  const auto versions = reader.ListWhole({kGroup, kVersionKind}, "", "!olm.copiedFrom");
  if (!has_olm_parts && absl::IsPermissionDenied(versions.status())) return absl::OkStatus();
  BELAY_RETURN_IF_ERROR(versions.status());

  for (const json& version : *versions) {
    const ObjectRef ref = RefOf(version, kVersionKind);
    if (!ours.contains(ref)) {
      for (const char* relation : {"owned", "required"}) {
        for (const ObjectRef& crd : CrdsOf(version, relation)) composition.shared.emplace(crd, ToString(ref));
      }
      continue;
    }
    Add(composition, kube::ToLiveObject(version, ref.group_kind()));
    BELAY_RETURN_IF_ERROR(AddLabelled(reader, ref, composition));
    for (const ObjectRef& crd : CrdsOf(version, "owned")) {
      BELAY_ASSIGN_OR_RETURN(const std::optional<Found> found, reader.Find(crd));
      if (found) Add(composition, found->object);
    }
  }
  return absl::OkStatus();
}

}  // namespace belay::teardown
