// Where belay's inputs live in the Kubernetes API, and how its own two kinds are read and written.
#pragma once

#include "agent/base/json.h"
#include "agent/kube/target.h"
#include "agent/model/policy.h"

namespace belay::runtime {

// The values of a record's label `owner`. Helm finds only the first, and the second sets a record aside.
inline constexpr const char* kHelmOwner = "helm";
inline constexpr const char* kSetAsideOwner = "belay";
inline constexpr const char* kRecordSelector = "owner in (helm,belay)";
inline bool IsRecordOwner(std::string_view owner) { return owner == kHelmOwner || owner == kSetAsideOwner; }

// belay sets it on a hook's Job before stopping it, since stopping removes the Pods that would tell.
inline constexpr const char* kHookStartedAnnotation = "belay.dev/hook-started";

// On a DeletePermit. The last revokes it, and holds the reason.
inline constexpr const char* kRequestedBy = "belay.dev/requested-by";
inline constexpr const char* kRevokedBy = "belay.dev/revoked-by";
inline constexpr const char* kRevoked = "belay.dev/revoked";

inline kube::Target Secrets(const std::string& ns = "") { return {"", "v1", "secrets", ns}; }
inline kube::Target Policies() { return {"belay.dev", "v1alpha1", "releasepolicies"}; }
inline kube::Target Permits(const std::string& ns = "") {
  return {"belay.dev", "v1alpha1", "deletepermits", ns};
}
inline kube::Target Volumes() { return {"", "v1", "persistentvolumes"}; }
inline kube::Target Namespaces() { return {"", "v1", "namespaces"}; }
inline kube::Target VolumeClaims() { return {"", "v1", "persistentvolumeclaims"}; }
inline kube::Target TargetOf(const Permit& permit) { return Permits(permit.ns()).Named(permit.name); }
kube::Target RecordTarget(const ReleaseKey& key, int revision);

// Helm's own rule, which also makes the name safe in a label selector.
bool IsReleaseName(std::string_view name);

// One record Secret, from its metadata.
struct RecordVersion {
  ReleaseKey release;
  int revision = 0;
  std::string uid;
  std::string resource_version;
};

// Empty for a Secret that is no record.
std::optional<RecordVersion> ToRecordVersion(const json& secret);
// Drops what ToRecordVersion does not read.
void KeepRecordVersion(json& secret);

Policy ToPolicy(const json& object);
// Adds the policy that ships with belay, deploy/policies/default.yaml, unless one of `policies` has its name.
std::vector<Policy> WithDefaultPolicy(std::vector<Policy> policies);
Permit ToPermit(const json& object);
// A DeletePermit to create, with a generated name.
json ToJson(const Permit& permit);
// The fields of its status that tell of `state`.
json StatusOf(const Permit& permit, PermitState state);

}  // namespace belay::runtime
