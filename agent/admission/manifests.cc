#include "agent/admission/manifests.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include "agent/admission/own_kinds.h"
#include "agent/base/crypto.h"
#include "agent/helm/manifest.h"
#include "agent/model/containers.h"
#include "agent/runtime/resources.h"

namespace belay::admission {
namespace {

constexpr int kWebhookTimeoutSeconds = 3;
// The refusal of an uninstall is answered only once the admission policy holds off the rest of it.
constexpr int kUninstallTimeoutSeconds = 20;

constexpr std::string_view kPolicyYaml =
#include "policy.inc"
    ;
constexpr std::string_view kPolicyCrd =
#include "releasepolicies.inc"
    ;
constexpr std::string_view kPermitCrd =
#include "deletepermits.inc"
    ;

json Embedded(std::string_view yaml) { return helm::DocumentToJson(yaml).value().at(0); }

std::string Digest(const json& value) { return Sha256Hex(value.dump()).substr(0, 12); }

// Plurals by API group.
using Resources = std::map<std::string, std::set<std::string>>;

Resources DataResources() {
  return {{"", {"persistentvolumeclaims", "persistentvolumes", "namespaces"}},
          {"apiextensions.k8s.io", {"customresourcedefinitions"}}};
}

// A cluster must be able to heal with belay down or slow, so these are never matched, whatever a chart holds.
bool IsOffLimits(const GroupKind& kind) {
  static const std::set<GroupKind> kKinds = {
      {"", "Node"}, {"coordination.k8s.io", "Lease"}, {"", "Event"}, {"events.k8s.io", "Event"}};
  return kKinds.contains(kind);
}

Resources With(Resources resources, const std::set<GroupKind>& kinds, const Plurals& plurals) {
  for (const GroupKind& kind : kinds) {
    if (plurals.contains(kind) && !IsOffLimits(kind)) resources[kind.group].insert(plurals.at(kind));
  }
  return resources;
}

std::vector<json> Rules(const Resources& resources, const std::vector<std::string>& operations) {
  std::vector<json> rules;
  for (const auto& [group, names] : resources) {
    rules.push_back({{"apiGroups", json::array({group})},
                     {"apiVersions", json::array({"*"})},
                     {"resources", names},
                     {"operations", operations}});
  }
  return rules;
}

// `field` is "labels" or "annotations". As JSON, the keys are quoted as CEL needs.
std::string HasAny(std::string_view object, std::string_view field, const std::set<std::string>& keys) {
  return fmt::format("has({0}.metadata.{1}) && {2}.exists(k, k in {0}.metadata.{1})", object, field,
                     DumpJson(keys));
}

// The marks of all tracking sources together, and Helm's for hooks.
struct AllMarks {
  explicit AllMarks(const Placement& placement) {
    for (const TrackingMarks& marks : placement.tracking_marks) {
      id_annotations.insert(marks.id_annotation);
      instance_labels.insert(marks.instance_labels.begin(), marks.instance_labels.end());
      hook_annotations.insert(marks.hook_annotation);
      delete_events.insert(marks.delete_events.begin(), marks.delete_events.end());
      hook_runners.insert(marks.hook_runners.begin(), marks.hook_runners.end());
    }
    id_annotations.erase("");
    hook_annotations.erase("");
  }

  // A regular expression for a hook annotation that has no other events.
  std::string DeleteOnly() const {
    const auto quote = [](const std::string& event) {
      return "\\Q" + absl::StrReplaceAll(event, {{"\\E", R"(\E\\E\Q)"}}) + "\\E";
    };
    return fmt::format("^( *({}) *,?)+$", fmt::join(Transformed(delete_events, quote), "|"));
  }

  // A condition that holds for the objects of tracked releases.
  std::string IsTracked(std::string_view object, std::set<std::string> labels) const {
    const bool by_id = labels.erase("") > 0;
    return HasAny(object, "labels", labels) +
           (by_id ? " || " + HasAny(object, "annotations", id_annotations) : "");
  }

  std::set<std::string> id_annotations;
  std::set<std::string> instance_labels;
  std::set<std::string> hook_annotations = {"helm.sh/hook"};
  std::set<std::string> delete_events = {"pre-delete", "post-delete"};
  std::set<GroupKind> hook_runners;
};

json Records() {
  const json owners = json::array({runtime::kHelmOwner, runtime::kSetAsideOwner});
  return {{"matchExpressions", json::array({{{"key", "owner"}, {"operator", "In"}, {"values", owners}}})}};
}

json RecordsWithStatus(const std::vector<std::string>& statuses) {
  json selector = Records();
  selector["matchExpressions"].push_back({{"key", "status"}, {"operator", "In"}, {"values", statuses}});
  return selector;
}

// With each version by name, and without the resources that GKE Autopilot keeps from webhooks.
json AutopilotRules(const json& rules, const Catalog& catalog) {
  constexpr std::array<std::string_view, 4> kBarred = {"persistentvolumes", "certificatesigningrequests",
                                                       "tokenreviews", "subjectaccessreviews"};
  json plain = json::array();
  for (const json& rule : rules) {
    const std::string group = Text(rule, "/apiGroups/0");
    for (const std::string& plural : Texts(rule, "/resources")) {
      if (Contains(kBarred, plural)) continue;
      const Resource* resource = catalog.DefinedBy(plural + "." + group);
      json& one = plain.emplace_back(rule);
      one["resources"] = json::array({plural});
      one["apiVersions"] = resource == nullptr ? json::array({"v1"}) : json(resource->versions);
    }
  }
  return plain;
}

// How the API server reaches `path` of the webhook's server.
json ClientConfig(const Placement& placement, std::string_view path, const std::string& ca_bundle) {
  const std::string full_path = fmt::format("/{}{}", placement.webhook_token, path);
  const ObjectRef& service = placement.webhook_service;
  json client = {{"caBundle", absl::Base64Escape(ca_bundle)}};
  if (placement.webhook_url.empty()) {
    client["service"] = {{"namespace", service.ns}, {"name", service.name}, {"path", full_path}};
  } else {
    client["url"] = placement.webhook_url + full_path;
  }
  return client;
}

json WebhookEntry(std::string_view name, json rules) {
  return {{"name", fmt::format("{}.belay.dev", name)},
          {"admissionReviewVersions", json::array({"v1"})},
          {"sideEffects", "NoneOnDryRun"},
          {"failurePolicy", "Ignore"},
          {"timeoutSeconds", kWebhookTimeoutSeconds},
          {"rules", std::move(rules)}};
}

json Webhooks(const Placement& placement, const core::GuardScope& scope, const Plurals& plurals) {
  json webhooks = json::array();
  const auto add = [&](std::string_view name, json rules, json selector, const std::string& condition) {
    json& webhook = webhooks.emplace_back(WebhookEntry(name, std::move(rules)));
    webhook["objectSelector"] = std::move(selector);
    if (placement.has_match_conditions && !condition.empty()) {
      webhook["matchConditions"] = json::array({{{"name", "of-a-release"}, {"expression", condition}}});
    }
  };
  const Resources secrets = {{"", {"secrets"}}};
  const AllMarks marks(placement);

  add("records", Rules(secrets, {"CREATE", "DELETE"}), Records(), "");
  add("uninstalls", Rules(secrets, {"UPDATE"}), RecordsWithStatus({"uninstalling", "uninstalled"}), "");
  webhooks.back()["timeoutSeconds"] = kUninstallTimeoutSeconds;
  add("supersessions", Rules(secrets, {"UPDATE"}), RecordsWithStatus({"superseded"}), "");
  add("data", Rules(DataResources(), {"DELETE"}), json::object(), "");
  Resources objects = With(With({}, scope.object_kinds, plurals), scope.hook_kinds, plurals);
  for (const auto& [group, names] : DataResources()) {
    std::erase_if(objects[group], [&](const std::string& name) { return names.contains(name); });
  }
  std::erase_if(objects, [](const auto& group) { return group.second.empty(); });
  add("objects", Rules(objects, {"DELETE"}), json::object(),
      HasAny("oldObject", "annotations", {"meta.helm.sh/release-name", "helm.sh/hook"}) + " || " +
          marks.IsTracked("oldObject", scope.tracking_labels));
  add("hooks", Rules(With({}, scope.hook_kinds, plurals), {"CREATE", "UPDATE"}), json::object(),
      HasAny("object", "annotations", {"helm.sh/hook"}) +
          " && object.metadata.annotations['helm.sh/hook'].contains('delete')");
  if (!scope.tracking_labels.empty()) {
    std::set<GroupKind> runners = marks.hook_runners;
    // Without a condition to narrow it, no Pod may have to wait for belay.
    if (!placement.has_match_conditions) runners.erase({"", "Pod"});
    add("tracked-hooks", Rules(With({}, runners, plurals), {"CREATE"}), json::object(),
        fmt::format("{} && ({})", HasAny("object", "annotations", marks.hook_annotations),
                    marks.IsTracked("object", scope.tracking_labels)));
  }
  std::vector<json> own = Rules({{"belay.dev", {"deletepermits"}}}, {"CREATE", "UPDATE", "DELETE"});
  Append(own, Rules({{"belay.dev", {"releasepolicies"}}}, {"CREATE", "UPDATE"}));
  add("own-kinds", std::move(own), json::object(), "");
  add("probe", Rules({{"", {"configmaps"}}}, {"CREATE"}), {{"matchLabels", {{kProbeLabel, "webhook"}}}}, "");
  return webhooks;
}

}  // namespace

json Skeleton(const kube::Target& target, std::string_view kind) {
  json object = {
      {"apiVersion", ApiVersion(target.group, target.version)},
      {"kind", kind},
      {"metadata", {{"name", target.name}, {"labels", {{"app.kubernetes.io/managed-by", "belay"}}}}}};
  if (!target.ns.empty()) object["metadata"]["namespace"] = target.ns;
  return object;
}

json OwnerReference(const json& owner) {
  return {{"apiVersion", Text(owner, "/apiVersion")},
          {"kind", Text(owner, "/kind")},
          {"name", Text(owner, "/metadata/name")},
          {"uid", Text(owner, "/metadata/uid")}};
}

json Owned(const kube::Target& target, std::string_view kind, const Placement& placement) {
  json object = Skeleton(target, kind);
  object["metadata"]["ownerReferences"] = placement.owner_references;
  return object;
}

Layer AdmissionPolicyObject(const Placement& placement, const core::GuardScope& scope,
                            const Plurals& plurals) {
  // A change to the policy takes a second to come into force, so the usual kinds are always in it.
  Resources deleted = DataResources();
  deleted[kGroup] = {"mutatingwebhookconfigurations", "validatingwebhookconfigurations"};
  const AllMarks marks(placement);
  Resources created = With({{"batch", {"jobs"}}}, scope.policy_hook_kinds, plurals);
  if (!scope.tracking_labels.empty()) created = With(created, marks.hook_runners, plurals);
  deleted = With(deleted, scope.object_kinds, plurals);
  deleted[""].erase("secrets");
  if (!placement.secrets_apart) deleted[""].insert("secrets");
  std::vector<json> rules = Rules(deleted, {"DELETE"});
  Append(rules, Rules(created, {"CREATE"}));
  Append(rules, Rules({{"", {"secrets"}}}, {"UPDATE"}));
  Append(rules, Rules({{"", {"configmaps"}}}, {"DELETE"}));
  rules.back()["resourceNames"] = json::array({kProbeTarget.name});

  static const json kSpec = Embedded(kPolicyYaml).at("spec");
  json spec = kSpec;
  spec["matchConstraints"]["resourceRules"] = std::move(rules);
  std::map<std::string, std::string> literals = {
      {"${controllers}", DumpJson(kControllers)},
      {"${idAnnotations}", DumpJson(marks.id_annotations)},
      {"${instanceLabels}", DumpJson(marks.instance_labels)},
      {"${hookAnnotations}", DumpJson(marks.hook_annotations)},
      {"${forever}", std::to_string(core::kForever.time_since_epoch().count())},
      {"${deleteOnly}", DumpJson(marks.DeleteOnly())}};
  Layer layer{Owned(kPolicyTarget, "ValidatingAdmissionPolicy", placement), Digest({spec, literals})};
  literals["${digest}"] = DumpJson(layer.digest);
  for (const char* part : {"matchConditions", "variables", "validations"}) {
    for (json& item : spec[part]) {
      for (json& text : item) text = absl::StrReplaceAll(text.get<std::string>(), literals);
    }
  }
  layer.object["spec"] = std::move(spec);
  return layer;
}

json SecretsPolicyObject(const Placement& placement) {
  json policy = Owned(kSecretsPolicyTarget, "ValidatingAdmissionPolicy", placement);
  json& spec = policy["spec"] = AdmissionPolicyObject(placement, {}, {}).object.at("spec");
  const json any_namespace = {{"key", "kubernetes.io/metadata.name"}, {"operator", "Exists"}};
  spec["failurePolicy"] = "Ignore";
  spec["matchConstraints"] = {{"resourceRules", Rules({{"", {"secrets"}}}, {"DELETE"})},
                              {"namespaceSelector", {{"matchExpressions", json::array({any_namespace})}}}};
  return policy;
}

json SecretsBinding(const json& binding) {
  json copy = Skeleton(kSecretsBindingTarget, "ValidatingAdmissionPolicyBinding");
  copy["metadata"]["ownerReferences"] = json::array({OwnerReference(binding)});
  copy["spec"] = At(binding, "/spec");
  copy["spec"]["policyName"] = kSecretsPolicyTarget.name;
  return copy;
}

json PolicyBinding(const Placement& placement) {
  json binding = Owned(kBindingTarget, "ValidatingAdmissionPolicyBinding", placement);
  binding["spec"] = {{"policyName", kPolicyTarget.name},
                     {"validationActions", json::array({"Deny"})},
                     {"paramRef",
                      {{"namespace", kSystemNamespace},
                       {"name", kParameterTarget.name},
                       {"parameterNotFoundAction", "Allow"}}}};
  return binding;
}

json WarningBinding(const json& binding) {
  json warning = Skeleton(kWarningBindingTarget, "ValidatingAdmissionPolicyBinding");
  warning["metadata"]["ownerReferences"] = json::array({OwnerReference(binding)});
  json& spec = warning["spec"] = At(binding, "/spec");
  spec["validationActions"] = json::array({"Warn"});
  spec["matchResources"] = {{"objectSelector", RecordsWithStatus({"uninstalling"})},
                            {"resourceRules", Rules({{"", {"secrets"}}}, {"UPDATE"})}};
  return warning;
}

Layer WebhookConfiguration(const Placement& placement, const core::GuardScope& scope, const Plurals& plurals,
                           const std::string& ca_bundle, const Catalog& catalog) {
  json webhooks = Webhooks(placement, scope, plurals);
  for (json& webhook : webhooks) {
    if (placement.autopilot) webhook["rules"] = AutopilotRules(webhook["rules"], catalog);
  }
  Layer layer{Owned(kWebhookTarget, "MutatingWebhookConfiguration", placement),
              Digest({webhooks, ca_bundle, placement.webhook_url, ToString(placement.webhook_service),
                      placement.webhook_token})};
  for (json& webhook : webhooks) {
    // The others keep their path, and with it the API server's open connections.
    std::string path = webhook["name"] == "probe.belay.dev" ? "/probe/" + layer.digest : "/admit";
    if (webhook["name"] == "own-kinds.belay.dev") path = kOwnKindsPath;
    webhook["clientConfig"] = ClientConfig(placement, path, ca_bundle);
  }
  layer.object["webhooks"] = std::move(webhooks);
  return layer;
}

json ProvenanceConfiguration(const Placement& placement, const std::string& by_a_hook,
                             const std::string& ca_bundle) {
  json object = Owned(kProvenanceTarget, "ValidatingWebhookConfiguration", placement);
  json& webhook =
      object["webhooks"].emplace_back(WebhookEntry("provenance", Rules({{"*", {"*"}}}, {"CREATE"})));
  webhook["clientConfig"] = ClientConfig(placement, kProvenancePath, ca_bundle);
  const char* not_vital = "!(request.resource.resource in ['nodes', 'leases', 'events'])";
  webhook["matchConditions"] = json::array({{{"name", "by-a-hook"}, {"expression", by_a_hook}},
                                            {{"name", "not-vital"}, {"expression", not_vital}}});
  return object;
}

std::vector<json> Crds() { return {Embedded(kPolicyCrd), Embedded(kPermitCrd)}; }

}  // namespace belay::admission
