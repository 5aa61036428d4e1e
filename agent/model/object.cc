#include "agent/model/object.h"

namespace belay {

std::string ToString(const ReleaseKey& key) { return key.ns + "/" + key.name; }

std::string ToString(const ObjectRef& ref) {
  return ref.kind + " " + (ref.ns.empty() ? "" : ref.ns + "/") + ref.name;
}

std::string NameSome(const std::vector<ObjectRef>& refs, std::size_t most) {
  std::string names;
  for (std::size_t i = 0; i < refs.size() && i < most; ++i) names += (i == 0 ? "" : ", ") + ToString(refs[i]);
  return refs.size() > most ? names + " and " + std::to_string(refs.size() - most) + " more" : names;
}

bool SameObject(const ObjectRef& a, const ObjectRef& b) {
  return a.name == b.name && a.kind == b.kind && a.group == b.group &&
         (a.ns == b.ns || a.ns.empty() || b.ns.empty());
}

ObjectSet::Keys::const_iterator ObjectSet::Position(const ObjectRef& ref) const {
  const auto exact = keys_.find(std::tie(ref.name, ref.kind, ref.group, ref.ns));
  if (exact != keys_.end()) return exact;
  const auto first = keys_.lower_bound(std::forward_as_tuple(ref.name, ref.kind, ref.group, std::string()));
  if (first == keys_.end()) return first;
  const auto& [name, kind, group, ns] = *first;
  return SameObject({group, kind, ns, name}, ref) ? first : keys_.end();
}

bool ObjectSet::Erase(const ObjectRef& ref) {
  const auto found = Position(ref);
  if (found == keys_.end()) return false;
  keys_.erase(found);
  return true;
}

bool IsBuiltInClusterScoped(const GroupKind& kind) {
  static const std::map<std::string_view, std::set<std::string_view>> kKindsByGroup = {
      {"", {"Namespace", "Node", "PersistentVolume"}},
      {"admissionregistration.k8s.io",
       {"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "MutatingWebhookConfiguration",
        "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration"}},
      {"apiextensions.k8s.io", {"CustomResourceDefinition"}},
      {"apiregistration.k8s.io", {"APIService"}},
      {"certificates.k8s.io", {"CertificateSigningRequest", "ClusterTrustBundle"}},
      {"flowcontrol.apiserver.k8s.io", {"FlowSchema", "PriorityLevelConfiguration"}},
      {"networking.k8s.io", {"IngressClass", "IPAddress", "ServiceCIDR"}},
      {"node.k8s.io", {"RuntimeClass"}},
      {"policy", {"PodSecurityPolicy"}},
      {"rbac.authorization.k8s.io", {"ClusterRole", "ClusterRoleBinding"}},
      {"resource.k8s.io", {"DeviceClass", "ResourceSlice"}},
      {"scheduling.k8s.io", {"PriorityClass"}},
      {"storage.k8s.io",
       {"CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"}},
  };
  return kKindsByGroup.contains(kind.group) && kKindsByGroup.at(kind.group).contains(kind.kind);
}

bool IsCrd(const ObjectRef& ref) {
  return ref.group == "apiextensions.k8s.io" && ref.kind == "CustomResourceDefinition";
}

bool IsWebhookConfiguration(const ObjectRef& ref) {
  return ref.group == "admissionregistration.k8s.io" && ref.kind.ends_with("WebhookConfiguration");
}

bool IsDataKind(const ObjectRef& ref) {
  return IsClaim(ref) || IsNamespace(ref) || IsCrd(ref) || IsVolume(ref);
}

}  // namespace belay
