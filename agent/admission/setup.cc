#include "agent/admission/setup.h"

#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/kube/watch.h"

namespace belay::admission {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kPolicyProbe = "belay floor probe ";
constexpr std::string_view kWebhookProbe = "belay webhook probe ";
constexpr const char* kRbac = "rbac.authorization.k8s.io";

absl::StatusOr<std::optional<std::string>> ReadProbe(const absl::Status& answer, std::string_view lead) {
  if (answer.ok()) return std::nullopt;
  const std::string message = Message(answer);
  const std::size_t found = message.find(lead);
  if (found == std::string::npos) return answer;
  const std::size_t start = found + lead.size();
  return message.substr(start, message.find('.', start) - start);
}

bool IsEstablished(const json* crd) { return crd != nullptr && kube::HasCondition(*crd, "Established"); }

}  // namespace

absl::StatusOr<json> EnsureOwner(const kube::Client& client, const std::string& cluster_role) {
  const kube::Target target{"", "v1", "namespaces", "", kSystemNamespace};
  absl::StatusOr<json> ns = client.Get(target);
  if (absl::IsNotFound(ns.status())) ns = client.Apply(target, Skeleton(target, "Namespace"));
  BELAY_RETURN_IF_ERROR(ns.status());
  if (!Text(*ns, "/metadata/deletionTimestamp").empty())
    return FailedPrecondition("namespace belay-system is being deleted");
  BELAY_ASSIGN_OR_RETURN(const json owner, cluster_role.empty()
                                               ? ns
                                               : client.Get({kRbac, "v1", "clusterroles", "", cluster_role}));
  return json::array({OwnerReference(owner)});
}

absl::Status InstallCrds(const kube::Client& client, const std::stop_token& stop) {
  for (const json& crd : Crds()) {
    const kube::Target target{"apiextensions.k8s.io", "v1", "customresourcedefinitions", "",
                              Text(crd, "/metadata/name")};
    BELAY_ASSIGN_OR_RETURN(const json applied, client.Apply(target, crd));
    if (IsEstablished(&applied)) continue;
    BELAY_RETURN_IF_ERROR(kube::WaitFor(client, target, Clock::now() + 1min, stop, IsEstablished));
  }
  return absl::OkStatus();
}

absl::Status ShareLease(const kube::Client& client, const Placement& placement, const std::string& lease) {
  return GrantToEveryone(client, placement.owner_references, "belay-find-agent",
                         {{"apiGroups", json::array({"coordination.k8s.io"})},
                          {"resources", json::array({"leases"})},
                          {"resourceNames", json::array({lease})},
                          {"verbs", json::array({"get"})}});
}

absl::Status GrantToEveryone(const kube::Client& client, const json& owner_references,
                             const std::string& name, const json& rule) {
  kube::Target target{kRbac, "v1", "roles", kSystemNamespace, name};
  const Placement placement{.owner_references = owner_references};
  json role = Owned(target, "Role", placement);
  role["rules"] = json::array({rule});
  BELAY_RETURN_IF_ERROR(client.Apply(target, role).status());

  target.plural = "rolebindings";
  json binding = Owned(target, "RoleBinding", placement);
  binding["roleRef"] = {{"apiGroup", kRbac}, {"kind", "Role"}, {"name", target.name}};
  binding["subjects"] =
      json::array({{{"apiGroup", kRbac}, {"kind", "Group"}, {"name", "system:authenticated"}}});
  return client.Apply(target, binding).status();
}

absl::StatusOr<std::optional<std::string>> ProbePolicy(const kube::Client& client) {
  return ReadProbe(client.Delete(kProbeTarget, {.dry_run = true}), kPolicyProbe);
}

absl::StatusOr<std::optional<std::string>> ProbeWebhook(const kube::Client& client) {
  const kube::Target target = kProbeTarget.Named("belay-webhook-probe");
  json probe = Skeleton(target, "ConfigMap");
  probe["metadata"]["labels"][kProbeLabel] = "webhook";
  return ReadProbe(client.Create(target.Named(""), probe, {.dry_run = true}).status(), kWebhookProbe);
}

std::string WebhookProbeRefusal(const std::string& digest) {
  return std::string(kWebhookProbe) + digest + ".";
}

}  // namespace belay::admission
