// Names of releases and Kubernetes objects, and what belay reads from a live object.
#pragma once

#include <tuple>

#include "agent/model/common.h"
#include "agent/model/containers.h"

namespace belay {

struct ReleaseKey {
  std::string ns;
  std::string name;

  auto operator<=>(const ReleaseKey&) const = default;
};

struct GroupKind {
  std::string group;  // Empty for the core group.
  std::string kind;

  auto operator<=>(const GroupKind&) const = default;
};

struct ObjectRef {
  std::string group;
  std::string kind;
  std::string ns;  // Empty for an object known to be cluster-scoped.
  std::string name;

  GroupKind group_kind() const { return {group, kind}; }
  auto operator<=>(const ObjectRef&) const = default;
};

// One object, as opposed to any other that has had its name.
struct Sighting {
  ObjectRef ref;
  std::string uid;

  bool operator==(const Sighting&) const = default;
};

// Finds its members as SameObject does, without a scan.
class ObjectSet {
 public:
  void Insert(const ObjectRef& ref) { keys_.emplace(ref.name, ref.kind, ref.group, ref.ns); }
  bool Contains(const ObjectRef& ref) const { return Position(ref) != keys_.end(); }
  // Whether it was a member.
  bool Erase(const ObjectRef& ref);
  bool empty() const { return keys_.empty(); }

 private:
  using Keys = std::set<std::tuple<std::string, std::string, std::string, std::string>, std::less<>>;
  Keys::const_iterator Position(const ObjectRef& ref) const;

  Keys keys_;
};

struct OwnerRef {
  ObjectRef ref;  // Carries the dependant's namespace, whatever the owner's scope.
  std::string uid;

  bool operator==(const OwnerRef&) const = default;
};

struct LiveObject {
  ObjectRef ref;
  std::string uid;
  std::string resource_version;
  Time created{};
  bool terminating = false;
  std::optional<ReleaseKey> mark;  // The meta.helm.sh annotations.
  bool keep = false;               // helm.sh/resource-policy: keep
  bool keep_misspelt = false;      // Such as "Keep", which Helm's uninstall honours and its prune does not.
  bool allow_delete = false;       // belay.dev/allow-delete: "true"
  std::vector<std::string> hook_events;  // helm.sh/hook
  std::vector<OwnerRef> owners;
  std::vector<std::string> finalizers;
  std::string status_label;       // What a Helm record has under `status`.
  std::string selected_node;      // The Node for which a claim was provisioned.
  std::optional<Sighting> claim;  // The one to which a PersistentVolume is bound.
  std::string generate_name;      // Set while it has no name yet.
};

// "namespace/name"
std::string ToString(const ReleaseKey& key);
// "Kind namespace/name", or "Kind name" with no namespace.
std::string ToString(const ObjectRef& ref);
// "A, B, C and 4 more"
std::string NameSome(const std::vector<ObjectRef>& refs, std::size_t most = 3);

// "group/version", or "version" in the core group.
inline std::string ApiVersion(const std::string& group, const std::string& version) {
  return group.empty() ? version : group + "/" + version;
}

// A manifest cannot show that a custom kind is cluster-scoped, so an empty namespace matches any.
bool SameObject(const ObjectRef& a, const ObjectRef& b);

// True for the cluster-scoped kinds that Kubernetes itself defines.
bool IsBuiltInClusterScoped(const GroupKind& kind);

inline bool IsCore(const ObjectRef& ref, std::string_view kind) {
  return ref.group.empty() && ref.kind == kind;
}
inline bool IsClaim(const ObjectRef& ref) { return IsCore(ref, "PersistentVolumeClaim"); }
inline bool IsVolume(const ObjectRef& ref) { return IsCore(ref, "PersistentVolume"); }
inline bool IsNamespace(const ObjectRef& ref) { return IsCore(ref, "Namespace"); }
inline bool IsStatefulSet(const ObjectRef& ref) { return ref.group == "apps" && ref.kind == "StatefulSet"; }
inline bool IsPod(const ObjectRef& ref) { return IsCore(ref, "Pod"); }
inline bool IsJob(const ObjectRef& ref) { return ref.group == "batch" && ref.kind == "Job"; }
inline bool IsJobOrPod(const ObjectRef& ref) { return IsJob(ref) || IsPod(ref); }
inline ObjectRef ClaimRef(std::string ns, std::string name) {
  return {"", "PersistentVolumeClaim", std::move(ns), std::move(name)};
}
inline ObjectRef CrdRef(std::string name) {
  return {"apiextensions.k8s.io", "CustomResourceDefinition", "", std::move(name)};
}
bool IsCrd(const ObjectRef& ref);
bool IsWebhookConfiguration(const ObjectRef& ref);
// A PersistentVolumeClaim, PersistentVolume, Namespace or CustomResourceDefinition.
bool IsDataKind(const ObjectRef& ref);

}  // namespace belay

// fmt and spdlog print whatever has a ToString.
template <typename T>
  requires requires(const T& value) { ToString(value); }
struct fmt::formatter<T> : fmt::formatter<std::string_view> {
  auto format(const T& value, auto& context) const {
    return formatter<std::string_view>::format(ToString(value), context);
  }
};
