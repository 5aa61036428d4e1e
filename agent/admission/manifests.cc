#include "agent/admission/manifests.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>

#include "agent/base/crypto.h"
#include "agent/helm/manifest.h"
#include "agent/kube/object.h"

namespace belay::admission {
namespace {

using nlohmann::json;

constexpr const char* kAdmissionGroup = "admissionregistration.k8s.io";
constexpr int kWebhookTimeoutSeconds = 3;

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
  return kind == GroupKind{"", "Node"} || kind == GroupKind{"coordination.k8s.io", "Lease"} ||
         kind == GroupKind{"", "Event"} || kind == GroupKind{"events.k8s.io", "Event"};
}

Resources With(Resources resources, const std::set<GroupKind>& kinds, const Plurals& plurals) {
  for (const GroupKind& kind : kinds) {
    const auto plural = plurals.find(kind);
    if (plural != plurals.end() && !IsOffLimits(kind)) resources[kind.group].insert(plural->second);
  }
  return resources;
}

json Rules(const Resources& resources, const std::vector<std::string>& operations) {
  json rules = json::array();
  for (const auto& [group, names] : resources) {
    rules.push_back({{"apiGroups", json::array({group})},
                     {"apiVersions", json::array({"*"})},
                     {"resources", names},
                     {"operations", operations}});
  }
  return rules;
}

void Append(json& list, const json& more) { list.insert(list.end(), more.begin(), more.end()); }

std::string HasAnnotation(std::string_view object, std::string_view key) {
  return fmt::format("has({0}.metadata.annotations) && '{1}' in {0}.metadata.annotations", object, key);
}

int Rank(const std::string& entry) {
  constexpr std::array<std::string_view, 7> kOrder = {"pass_", "allow_",   "release_", "holds_",
                                                      "hook_", "tracked_", "labelled_"};
  return static_cast<int>(std::ranges::find_if(kOrder, [&](auto rule) { return entry.starts_with(rule); }) -
                          kOrder.begin());
}

// A condition that holds for the objects of tracked releases, or "false".
std::string IsTracked(std::string_view object, const std::set<std::string>& labels) {
  std::string condition = "false";
  for (const std::string& label : labels) {
    condition +=
        " || " + (label.empty() ? HasAnnotation(object, "argocd.argoproj.io/tracking-id")
                                : fmt::format("has({0}.metadata.labels) && {1} in {0}.metadata.labels",
                                              object, kube::DumpJson(label)));
  }
  return condition;
}

json Webhooks(const Placement& placement, const core::GuardScope& scope, const Plurals& plurals) {
  json webhooks = json::array();
  const auto add = [&](std::string_view name, json rules, json selector, const std::string& condition) {
    json& webhook = webhooks.emplace_back(json{{"name", fmt::format("{}.belay.dev", name)},
                                               {"admissionReviewVersions", json::array({"v1"})},
                                               {"sideEffects", "NoneOnDryRun"},
                                               {"failurePolicy", "Ignore"},
                                               {"timeoutSeconds", kWebhookTimeoutSeconds},
                                               {"rules", std::move(rules)},
                                               {"objectSelector", std::move(selector)}});
    if (placement.has_match_conditions && !condition.empty()) {
      webhook["matchConditions"] = json::array({{{"name", "of-a-release"}, {"expression", condition}}});
    }
  };
  const Resources secrets = {{"", {"secrets"}}};
  const json helm_owned = {{"matchLabels", {{"owner", "helm"}}}};
  json ending = helm_owned;
  ending["matchExpressions"] = json::array(
      {{{"key", "status"}, {"operator", "In"}, {"values", {"uninstalling", "uninstalled", "superseded"}}}});

  add("records", Rules(secrets, {"CREATE", "DELETE"}), helm_owned, "");
  add("uninstalls", Rules(secrets, {"UPDATE"}), ending, "");
  add("data", Rules(DataResources(), {"DELETE"}), json::object(), "");
  Resources objects = With(With({}, scope.object_kinds, plurals), scope.hook_kinds, plurals);
  for (const auto& [group, names] : DataResources()) {
    std::erase_if(objects[group], [&](const std::string& name) { return names.contains(name); });
  }
  std::erase_if(objects, [](const auto& group) { return group.second.empty(); });
  add("objects", Rules(objects, {"DELETE"}), json::object(),
      HasAnnotation("oldObject", "meta.helm.sh/release-name") + " || " +
          HasAnnotation("oldObject", "helm.sh/hook") + " || " +
          IsTracked("oldObject", scope.tracking_labels));
  add("hooks", Rules(With({}, scope.hook_kinds, plurals), {"CREATE", "UPDATE"}), json::object(),
      HasAnnotation("object", "helm.sh/hook") +
          " && object.metadata.annotations['helm.sh/hook'].contains('delete')");
  if (!scope.tracking_labels.empty()) {
    // Without a condition to narrow it, no Pod may have to wait for belay.
    Resources runners = {{"batch", {"jobs"}}, {"argoproj.io", {"workflows"}}};
    if (placement.has_match_conditions) runners[""] = {"pods"};
    add("tracked-hooks", Rules(runners, {"CREATE"}), json::object(),
        fmt::format("({} || {}) && ({})", HasAnnotation("object", "argocd.argoproj.io/hook"),
                    HasAnnotation("object", "helm.sh/hook"), IsTracked("object", scope.tracking_labels)));
  }
  add("probe", Rules({{"", {"configmaps"}}}, {"CREATE"}), {{"matchLabels", {{kProbeLabel, "webhook"}}}}, "");
  return webhooks;
}

}  // namespace

kube::Target PolicyTarget() { return {kAdmissionGroup, "v1", "validatingadmissionpolicies", "", "belay"}; }
kube::Target BindingTarget() {
  return {kAdmissionGroup, "v1", "validatingadmissionpolicybindings", "", "belay"};
}
kube::Target WebhookTarget() { return {kAdmissionGroup, "v1", "mutatingwebhookconfigurations", "", "belay"}; }
kube::Target ParameterTarget() { return {"", "v1", "secrets", std::string(kSystemNamespace), "belay-floor"}; }
kube::Target ProbeTarget() { return {"", "v1", "configmaps", std::string(kSystemNamespace), "belay-probe"}; }

json Skeleton(const kube::Target& target, std::string_view kind) {
  json object = {
      {"apiVersion", target.group.empty() ? target.version : target.group + "/" + target.version},
      {"kind", kind},
      {"metadata", {{"name", target.name}, {"labels", {{"app.kubernetes.io/managed-by", "belay"}}}}}};
  if (!target.ns.empty()) object["metadata"]["namespace"] = target.ns;
  return object;
}

json Owned(const kube::Target& target, std::string_view kind, const Placement& placement) {
  json object = Skeleton(target, kind);
  object["metadata"]["ownerReferences"] = placement.owner_references;
  return object;
}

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

Layer AdmissionPolicyObject(const Placement& placement, const core::GuardScope& scope,
                            const Plurals& plurals) {
  // A change to the policy takes a second to come into force, so the usual kinds are always in it.
  Resources deleted = DataResources();
  deleted[""].insert("secrets");
  deleted[kAdmissionGroup] = {"mutatingwebhookconfigurations", "validatingwebhookconfigurations"};
  json rules = Rules(With(deleted, scope.policy_data_kinds, plurals), {"DELETE"});
  Append(rules, Rules(With({{"batch", {"jobs"}}}, scope.policy_hook_kinds, plurals), {"CREATE"}));
  Append(rules, Rules({{"", {"secrets"}}}, {"UPDATE"}));
  Append(rules, Rules({{"", {"configmaps"}}}, {"DELETE"}));
  rules.back()["resourceNames"] = json::array({ProbeTarget().name});

  static const json kSpec = Embedded(kPolicyYaml).at("spec");
  json spec = kSpec;
  spec["matchConstraints"]["resourceRules"] = std::move(rules);
  const auto define = [&](std::string_view name, const json& value) {
    spec["variables"].insert(spec["variables"].begin(), json{{"name", name}, {"expression", value.dump()}});
  };
  define("controllers", kControllers);
  Layer layer{Owned(PolicyTarget(), "ValidatingAdmissionPolicy", placement), Digest(spec)};
  define("digest", layer.digest);
  layer.object["spec"] = std::move(spec);
  return layer;
}

json PolicyBinding(const Placement& placement) {
  json binding = Owned(BindingTarget(), "ValidatingAdmissionPolicyBinding", placement);
  binding["spec"] = {{"policyName", PolicyTarget().name},
                     {"validationActions", json::array({"Deny"})},
                     {"paramRef",
                      {{"namespace", kSystemNamespace},
                       {"name", ParameterTarget().name},
                       {"parameterNotFoundAction", "Allow"}}}};
  return binding;
}

json PolicyParameter(const core::PolicyEntries& entries, const json& owner_references) {
  std::vector<std::string> kept(entries.begin(), entries.end());
  std::ranges::stable_sort(kept, {}, Rank);
  kept.resize(std::min(kept.size(), kMaxPolicyEntries));

  json secret = Skeleton(ParameterTarget(), "Secret");
  secret["metadata"]["ownerReferences"] = owner_references;
  // Field management would store every key a second time.
  secret["metadata"]["managedFields"] = json::array({json::object()});
  json& data = secret["data"] = json::object();
  for (const std::string& entry : kept) data[entry] = "";
  return secret;
}

core::PolicyEntries EntriesOf(const json& parameter) {
  core::PolicyEntries entries;
  for (const auto& entry : kube::At(parameter, "/data").items()) entries.insert(entry.key());
  return entries;
}

Layer WebhookConfiguration(const Placement& placement, const core::GuardScope& scope, const Plurals& plurals,
                           const std::string& ca_bundle) {
  json webhooks = Webhooks(placement, scope, plurals);
  Layer layer{Owned(WebhookTarget(), "MutatingWebhookConfiguration", placement),
              Digest({webhooks, ca_bundle, placement.webhook_url, ToString(placement.webhook_service),
                      placement.webhook_token})};
  for (json& webhook : webhooks) {
    // The others keep their path, and with it the API server's open connections.
    const std::string path = webhook["name"] == "probe.belay.dev" ? "/probe/" + layer.digest : "/admit";
    webhook["clientConfig"] = ClientConfig(placement, path, ca_bundle);
  }
  layer.object["webhooks"] = std::move(webhooks);
  return layer;
}

std::vector<json> Crds() { return {Embedded(kPolicyCrd), Embedded(kPermitCrd)}; }

}  // namespace belay::admission
