#include "agent/api/logins.h"

#include <spdlog/spdlog.h>

#include "agent/admission/setup.h"
#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/helm/manifest.h"
#include "agent/kube/list.h"

namespace belay::api {
namespace {

constexpr std::string_view kLoginPolicyYaml =
#include "login_policy.inc"
    ;
constexpr std::string_view kLoginCrdYaml =
#include "logins.inc"
    ;

constexpr const char* kLoginName = "belay-login";
constexpr std::chrono::minutes kSessionLength{10};
constexpr std::size_t kMostSessions = 1024;
// For every API server to have taken up a new binding.
constexpr Seconds kTimeToBind{1};

const kube::Target kLogins{"belay.dev", "v1alpha1", "logins", kSystemNamespace};

absl::StatusOr<json> CreateLogin(const kube::Client& client, const std::string& name, const json& user,
                                 bool dry_run = false) {
  const json login = {{"apiVersion", "belay.dev/v1alpha1"},
                      {"kind", "Login"},
                      {"metadata", {{"name", name}}},
                      {"spec", user}};
  return client.Create(kLogins, login, {.dry_run = dry_run});
}

}  // namespace

absl::StatusOr<std::string> LogIn(const kube::Client& client) {
  BELAY_ASSIGN_OR_RETURN(
      const json review,
      client.Create({"authentication.k8s.io", "v1", "selfsubjectreviews"}, json::object()));
  std::string token = std::string(kLoginTokenPrefix) + RandomHex(32);
  BELAY_RETURN_IF_ERROR(CreateLogin(client, Sha256Hex(token), At(review, "/status/userInfo")).status());
  return token;
}

Logins::Logins(kube::Client client, admission::Placement placement)
    : client_(std::move(client)), placement_(std::move(placement)), set_up_([this](bool) {
        const absl::Status status = SetUp();
        ready_.Set(status);
        const bool lasting = absl::IsPermissionDenied(status) || absl::IsUnimplemented(status);
        if (lasting) spdlog::warn("callers behind an access proxy cannot log in: {}", Message(status));
        return status.ok() || lasting;
      }) {
  set_up_.Add();
}

// Nobody gets the right to create a Login before the policy is in force, and it goes with the policy's
// binding.
absl::Status Logins::SetUp() {
  if (!placement_.has_policy) return absl::UnimplementedError("that takes Kubernetes 1.30");
  const kube::Target policy_target = admission::kPolicyTarget.Named(kLoginName);
  const kube::Target binding_target = admission::kBindingTarget.Named(kLoginName);
  if (!written_) {
    json crd = helm::DocumentToJson(kLoginCrdYaml).value().at(0);
    crd["metadata"]["ownerReferences"] = placement_.owner_references;
    json policy = admission::Owned(policy_target, "ValidatingAdmissionPolicy", placement_);
    policy["spec"] = helm::DocumentToJson(kLoginPolicyYaml).value().at(0).at("spec");
    json binding = admission::Owned(binding_target, "ValidatingAdmissionPolicyBinding", placement_);
    binding["spec"] = {{"policyName", kLoginName}, {"validationActions", json::array({"Deny"})}};
    BELAY_RETURN_IF_ERROR(client_.Apply(policy_target, policy).status());
    BELAY_RETURN_IF_ERROR(client_.Apply(binding_target, binding).status());
    BELAY_RETURN_IF_ERROR(client_
                              .Apply({"apiextensions.k8s.io", "v1", "customresourcedefinitions", "",
                                      Text(crd, "/metadata/name")},
                                     crd)
                              .status());
    written_ = true;
  }
  BELAY_RETURN_IF_ERROR(CheckPolicy().status());
  // One that is older may have been made while no policy was in force.
  BELAY_RETURN_IF_ERROR(DeleteOlderThan(Time::max()));
  BELAY_ASSIGN_OR_RETURN(const json binding, client_.Get(binding_target));
  const json rule = {{"apiGroups", json::array({kLogins.group})},
                     {"resources", json::array({kLogins.plural})},
                     {"verbs", json::array({"create"})}};
  return admission::GrantToEveryone(client_, json::array({admission::OwnerReference(binding)}), kLoginName,
                                    rule);
}

absl::StatusOr<Time> Logins::CheckPolicy() const {
  const absl::Status probed =
      CreateLogin(client_, "probe", {{"username", "belay:probe"}}, /*dry_run=*/true).status();
  if (probed.message().find("must name its own creator") == std::string_view::npos)
    return probed.ok() ? Unavailable("the admission policy belay-login is not in force") : probed;
  Time bound{};
  for (const kube::Target& target : {admission::kPolicyTarget, admission::kBindingTarget}) {
    BELAY_ASSIGN_OR_RETURN(const json object, client_.GetMetadata(target.Named(kLoginName)));
    bound = std::max(bound, TimeAt(object, "/metadata/creationTimestamp"));
  }
  return bound;
}

absl::Status Logins::DeleteOlderThan(Time time) const {
  BELAY_ASSIGN_OR_RETURN(const std::vector<json> logins,
                         kube::ListAll(client_, kLogins, {.metadata_only = true}));
  for (const json& login : logins) {
    if (TimeAt(login, "/metadata/creationTimestamp") < time)
      BELAY_RETURN_IF_ERROR(IgnoreNotFound(client_.Delete(kLogins.Named(Text(login, "/metadata/name")))));
  }
  return absl::OkStatus();
}

absl::StatusOr<kube::Identity> Logins::Redeem(const std::string& token) {
  const std::string name = Sha256Hex(token);
  {
    const MutexLock lock(mutex_);
    std::erase_if(sessions_, [](const auto& each) { return each.second.expires <= Clock::now(); });
    if (const Session* session = FindOrNull(sessions_, name)) return session->identity;
  }
  const auto refuse = [](const absl::Status& why) {
    return absl::UnauthenticatedError("the agent cannot take this login: " + Message(why));
  };
  if (const absl::Status ready = ready_.Get(); !ready.ok()) return refuse(ready);
  const absl::StatusOr<json> login = client_.Get(kLogins.Named(name));
  const absl::StatusOr<Time> bound = login.ok() ? CheckPolicy() : login.status();
  if (!bound.ok()) return refuse(bound.status());
  const Time created = TimeAt(*login, "/metadata/creationTimestamp");
  if (const absl::Status used = client_.Delete(kLogins.Named(name), {.uid = Text(*login, "/metadata/uid")});
      !used.ok())
    return refuse(used);
  if (created < *bound + kTimeToBind)
    return refuse(Unavailable("it is older than the policy that vouches for it"));
  if (created < Now() - kSessionLength) return refuse(Unavailable("it has expired, by the agent's clock"));
  DeleteOlderThan(created - kSessionLength).IgnoreError();

  kube::Identity identity = kube::ToIdentity(At(*login, "/spec"));
  const MutexLock lock(mutex_);
  // Whoever loses a session logs in again.
  if (sessions_.size() >= kMostSessions) sessions_.erase(sessions_.begin());
  sessions_[name] = {identity, Clock::now() + kSessionLength};
  return identity;
}

}  // namespace belay::api
