// The objects that make up the guard, and where they live. Nothing here makes a request.
#pragma once

#include "agent/base/json.h"
#include "agent/core/admission_policy.h"
#include "agent/kube/target.h"
#include "agent/model/tracked.h"

namespace belay::admission {

// They only finish deletions that were allowed at the root, and refusing them wedges a cluster.
inline constexpr std::array<std::string_view, 4> kControllers = {
    "system:kube-controller-manager", "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:persistent-volume-binder"};

inline constexpr std::string_view kProvenancePath = "/provenance";
inline constexpr const char* kProbeLabel = "belay.dev/probe";
inline constexpr int kFirstMinorWithPolicy = 30;
inline constexpr int kFirstMinorWithMatchConditions = 28;

inline constexpr const char* kGroup = "admissionregistration.k8s.io";
inline const kube::Target kPolicyTarget{kGroup, "v1", "validatingadmissionpolicies", "", "belay"};
inline const kube::Target kBindingTarget{kGroup, "v1", "validatingadmissionpolicybindings", "", "belay"};
inline const kube::Target kWarningBindingTarget = kBindingTarget.Named("belay-warn");
inline const kube::Target kSecretsPolicyTarget = kPolicyTarget.Named("belay-secrets");
inline const kube::Target kSecretsBindingTarget = kBindingTarget.Named("belay-secrets");
inline const kube::Target kWebhookTarget{kGroup, "v1", "mutatingwebhookconfigurations", "", "belay"};
inline const kube::Target kProvenanceTarget{kGroup, "v1", "validatingwebhookconfigurations", "",
                                            "belay-provenance"};
inline const kube::Target kParameterTarget{"", "v1", "secrets", kSystemNamespace, "belay-floor"};
inline const kube::Target kProbeTarget{"", "v1", "configmaps", kSystemNamespace, "belay-probe"};

// Of the kinds that the API server has been seen to serve.
using Plurals = std::map<GroupKind, std::string>;

struct Placement {
  json owner_references;    // Deleting this one owner removes the guard.
  std::string webhook_url;  // Empty to use the Service.
  ObjectRef webhook_service;
  // In every path of the webhook. The API server does not authenticate itself, so this stands in.
  std::string webhook_token;
  bool has_policy = true;
  bool has_match_conditions = true;
  std::vector<TrackingMarks> tracking_marks;
  bool autopilot = false;      // The cluster takes no webhook with a wildcard, or for some resources.
  bool secrets_apart = false;  // SecretsPolicyObject judges the deletion of Secrets.
};

// An object, and the text by which a probe recognises this very version of it.
struct Layer {
  json object;
  std::string digest;
};

// An object of `kind` at `target`, labelled as belay's.
json Skeleton(const kube::Target& target, std::string_view kind);
// The same, with belay's owner.
json Owned(const kube::Target& target, std::string_view kind, const Placement& placement);
json OwnerReference(const json& owner);

Layer AdmissionPolicyObject(const Placement& placement, const core::GuardScope& scope,
                            const Plurals& plurals);
// An API server fails each request that a policy matches in a namespace that has gone, and so would pin every
// Secret that was left there. It passes over one that has a namespace selector and ignores errors. This is
// such a copy of the admission policy, for the deletion of Secrets alone.
json SecretsPolicyObject(const Placement& placement);
// It goes when the stored `binding` does.
json SecretsBinding(const json& binding);
json PolicyBinding(const Placement& placement);
// Helm prints the warnings of a refused request, and not the refusal. This goes when the stored `binding`
// does.
json WarningBinding(const json& binding);
Layer WebhookConfiguration(const Placement& placement, const core::GuardScope& scope, const Plurals& plurals,
                           const std::string& ca_bundle, const Catalog& catalog = {});
// Shows Provenance the creations for which the CEL expression `by_a_hook` holds.
json ProvenanceConfiguration(const Placement& placement, const std::string& by_a_hook,
                             const std::string& ca_bundle);

std::vector<json> Crds();

}  // namespace belay::admission
