#include "agent/runtime/resources.h"

#include "agent/base/crypto.h"
#include "agent/base/time.h"
#include "agent/core/policy_scope.h"
#include "agent/helm/manifest.h"
#include "agent/helm/secret.h"
#include "agent/kube/object.h"
#include "agent/model/trash.h"

namespace belay::runtime {
namespace {

constexpr std::size_t kMaxReleaseName = 63;
constexpr const char* kManagedBy = "app.kubernetes.io/managed-by";

constexpr std::string_view kDefaultPolicyYaml =
#include "default_policy.inc"
    ;

std::optional<bool> GivenFlag(const json& spec, std::string_view pointer) {
  return At(spec, pointer).is_boolean() ? std::optional(Flag(spec, pointer)) : std::nullopt;
}

TeardownSettings ToTeardownSettings(const json& spec) {
  TeardownSettings settings{.skip_unrunnable_hooks = GivenFlag(spec, "/skipUnrunnableHooks"),
                            .crds = GivenFlag(spec, "/crds"),
                            .namespaces = GivenFlag(spec, "/namespaces"),
                            .unattended = GivenFlag(spec, "/unattended"),
                            .extra_crds = Texts(spec, "/extraCRDs")};
  if (const Seconds time(Number(spec, "/hookDeadlineSeconds")); time > Seconds())
    settings.hook_deadline = time;
  if (const auto limit = Number(spec, "/hookBackoffLimit", -1); limit >= 0)
    settings.hook_backoff_limit = limit;
  for (const json& extra : At(spec, "/extraObjects")) {
    settings.extra_objects.push_back({.kind = {Text(extra, "/group"), Text(extra, "/kind")},
                                      .ns = Text(extra, "/namespace"),
                                      .name = Text(extra, "/name"),
                                      .labels = Text(extra, "/labelSelector")});
  }
  return settings;
}

// Of what a person wrote, however it was formatted. A generated name is no part of that, unless belay asked
// for it: each of its permits is a new word. Nor is the reason, whose rewording permits nothing anew.
std::string DigestOfManifest(const Permit& permit, const json& object) {
  const std::string prefix = permit.by_command ? "" : Text(object, "/metadata/generateName");
  std::set<std::array<std::string, 3>> objects;
  for (const PermitObject& named : permit.objects) objects.insert({named.kind, named.ns, named.name});
  const json manifest = json::array(
      {prefix.empty() ? permit.name : prefix + "*", permit.misplaced, objects, FormatTime(permit.expires)});
  return Sha256Hex(DumpJson(manifest)).substr(0, 32);
}

// `kubectl apply` takes a key whose value is null out of the spec, and leaves it in its annotation.
bool WasWritten(const json& object, const std::string& pointer) {
  const json::json_pointer key(pointer);
  return object.contains(key) ||
         ParseJson(kube::Annotation(object, kube::kLastApplied)).value_or(json()).contains(key);
}

// With no agent to note the user, only the tool is known.
std::string MakerOf(const json& object) {
  if (std::string user = kube::Annotation(object, kRequestedBy); !user.empty()) return user;
  for (const json& entry : At(object, "/metadata/managedFields")) {
    if (At(entry, "/fieldsV1/f:spec").is_object()) return "field manager " + Text(entry, "/manager");
  }
  return "";
}

}  // namespace

kube::Target RecordTarget(const ReleaseKey& key, int revision) {
  return Secrets(key.ns).Named(helm::RecordName(key.name, revision));
}

bool IsReleaseName(std::string_view name) {
  const auto alphanumeric = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'); };
  return !name.empty() && name.size() <= kMaxReleaseName && alphanumeric(name.front()) &&
         alphanumeric(name.back()) &&
         std::ranges::all_of(name, [&](char c) { return alphanumeric(c) || c == '-' || c == '.'; });
}

std::optional<RecordVersion> ToRecordVersion(const json& secret) {
  const std::optional<helm::RecordId> id = helm::ParseRecordName(Text(secret, "/metadata/name"));
  if (!id || !IsReleaseName(id->name) || !IsRecordOwner(kube::Label(secret, "owner")) ||
      kube::Label(secret, "name") != id->name) {
    return std::nullopt;
  }
  return RecordVersion{.release = {Text(secret, "/metadata/namespace"), id->name},
                       .revision = id->revision,
                       .uid = Text(secret, "/metadata/uid"),
                       .resource_version = Text(secret, "/metadata/resourceVersion")};
}

void KeepRecordVersion(json& secret) {
  json metadata = {
      {"labels", {{"owner", kube::Label(secret, "owner")}, {"name", kube::Label(secret, "name")}}}};
  for (const std::string field : {"namespace", "name", "uid", "resourceVersion"})
    metadata[field] = Text(secret, "/metadata/" + field);
  secret = {{"metadata", std::move(metadata)}};
}

Policy ToPolicy(const json& object) {
  const json& spec = At(object, "/spec");
  Policy policy{
      .name = Text(object, "/metadata/name"),
      .version = fmt::format("{} {}", Text(object, "/metadata/uid"), Number(object, "/metadata/generation")),
      .namespaces = Texts(spec, "/selector/namespaces"),
      .names = Texts(spec, "/selector/names"),
      .charts = Texts(spec, "/selector/charts"),
      .settings = {.level = ParseLevel(Text(spec, "/level")),
                   .auto_repair = Flag(spec, "/autoRepair", true),
                   .auto_rollback = GivenFlag(spec, "/autoRollback"),
                   .let_go_orphans = GivenFlag(spec, "/letGoOrphans")},
      .uid = Text(object, "/metadata/uid"),
      .generation = Number(object, "/metadata/generation")};
  if (const auto cap = ParseDuration(Text(spec, "/permits/maxDuration")); cap.ok())
    policy.settings.longest_permit = *cap;
  for (const json& kind : At(spec, "/dataKinds")) {
    policy.settings.data_kinds.push_back({Text(kind, "/group"), Text(kind, "/kind")});
  }
  if (!Flag(spec, "/trash/enabled", true)) {
    policy.settings.retention = Seconds();
  } else if (At(spec, "/trash").is_object()) {
    policy.settings.retention = ParseDuration(Text(spec, "/trash/keepFor")).value_or(kDefaultRetention);
  }
  policy.settings.teardown = ToTeardownSettings(At(spec, "/teardown"));
  if (!core::LowersProtection(policy.settings)) return policy;

  // A key with no entries is a slip. As an entry that no name can match, it shows in the policy's status.
  for (const auto& [key, list] : {std::pair("namespaces", &policy.namespaces),
                                  std::pair("names", &policy.names), std::pair("charts", &policy.charts)}) {
    if (!list->empty() || !WasWritten(object, fmt::format("/spec/selector/{}", key))) continue;
    *list = {kNoEntries};
    policy.version += fmt::format(" {}", key);  // An annotation changes with no new generation.
  }
  return policy;
}

std::vector<Policy> WithDefaultPolicy(std::vector<Policy> policies) {
  static const Policy kShipped = [] {
    Policy policy = ToPolicy(helm::DocumentToJson(kDefaultPolicyYaml).value().at(0));
    // Every snapshot of every release has the list, so it is shared.
    const std::vector<GroupKind> kinds = std::exchange(policy.settings.data_kinds, {});
    policy.settings.default_data_kinds =
        std::make_shared<const std::set<GroupKind>>(kinds.begin(), kinds.end());
    return policy;
  }();
  if (FindBy(policies, &Policy::name, kShipped.name) == nullptr) policies.push_back(kShipped);
  return policies;
}

Permit ToPermit(const json& object) {
  Permit permit{.name = Text(object, "/metadata/name"),
                .uid = Text(object, "/metadata/uid"),
                .release = {Text(object, "/metadata/namespace"), Text(object, "/spec/release")},
                .reason = Text(object, "/spec/reason"),
                .requested_by = MakerOf(object),
                .created = TimeAt(object, "/metadata/creationTimestamp"),
                .expires = TimeAt(object, "/spec/expiresAt"),
                .install = Text(object, "/status/incarnation"),
                .journaled = !Text(object, "/status/acknowledgedAt").empty(),
                .used = !Text(object, "/status/usedAt").empty(),
                .spent = Text(object, "/status/usedFor") == "uninstall"};
  // Anywhere else, a tenant could permit what is another's.
  if (const std::string ns = Text(object, "/spec/namespace"); !ns.empty() && ns != permit.release.ns) {
    permit.detached = permit.release.ns == kSystemNamespace;
    permit.misplaced = !permit.detached;
    if (permit.detached) permit.release.ns = ns;
  }
  for (const json& named : At(object, "/spec/objects")) {
    permit.objects.push_back({Text(named, "/kind"), Text(named, "/namespace"), Text(named, "/name")});
  }
  permit.names_nothing = permit.objects.empty() && WasWritten(object, "/spec/objects");
  if (permit.names_nothing) permit.objects = {{.name = kNoEntries}};
  permit.by_command = kube::Label(object, kManagedBy) == "belay";
  const LiveObject live = kube::ToLiveObject(object, {"belay.dev", "DeletePermit"});
  permit.in_chart =
      live.mark ? live.mark == permit.release : !kube::Annotation(object, "helm.sh/hook").empty();
  permit.digest = DigestOfManifest(permit, object);
  permit.shown =
      ParseEnum(Text(object, "/status/state"), PermitState::kRevoked).value_or(PermitState::kPending);
  permit.shown_expiry = TimeAt(object, "/status/expiresAt");
  permit.spent |= permit.shown == PermitState::kUsed;
  permit.revoked = permit.shown == PermitState::kRevoked ||
                   Member(At(object, "/metadata/annotations"), kRevoked).is_string();
  permit.revoked_by = kube::Annotation(object, kRevokedBy);
  permit.revoke_reason = kube::Annotation(object, kRevoked).substr(0, kMaxPermitReason);
  return permit;
}

json ToJson(const Permit& permit) {
  json object = {{"apiVersion", "belay.dev/v1alpha1"},
                 {"kind", "DeletePermit"},
                 {"metadata",
                  {{"generateName", permit.release.name + "-"},
                   {"labels", {{kManagedBy, "belay"}}},
                   {"annotations", {{kRequestedBy, permit.requested_by}}}}},
                 {"spec",
                  {{"release", permit.release.name},
                   {"reason", permit.reason},
                   {"expiresAt", FormatTime(permit.expires)}}}};
  if (permit.detached) object["spec"]["namespace"] = permit.release.ns;
  for (const PermitObject& named : permit.objects) {
    json& entry = object["spec"]["objects"].emplace_back();
    entry = {{"kind", named.kind}, {"name", named.name}};
    if (!named.ns.empty()) entry["namespace"] = named.ns;
  }
  return object;
}

json StatusOf(const Permit& permit, PermitState state) {
  return {{"state", ToString(state)},
          {"message", Explain(permit, state)},
          {"expiresAt", FormatTime(permit.expires)}};
}

}  // namespace belay::runtime
