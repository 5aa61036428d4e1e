#include "agent/admission/provenance.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "agent/base/status.h"
#include "agent/core/classify.h"
#include "agent/helm/manifest.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"

namespace belay::admission {
namespace {

using kube::Text;
using nlohmann::json;

// These bound what records, which anyone can write, make the API server evaluate.
constexpr std::size_t kMaxSuspectsPerRelease = 16;
constexpr std::size_t kMaxSuspects = 256;
// A Job shortens a long name to make its Pods'.
constexpr std::size_t kSurePrefix = 40;

kube::Target ConfigurationTarget() {
  return {"admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations", "", "belay-provenance"};
}

// As Kubernetes allows, and so safe between quotes in CEL.
bool IsPlainName(const std::string& name) {
  return !name.empty() && name.size() <= 253 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string::npos;
}

std::string AccountOf(const ObjectRef& hook, const std::string& manifest) {
  for (const json& object : helm::DocumentToJson(manifest).value_or(std::vector<json>())) {
    if (Text(object, "/kind") != hook.kind || Text(object, "/metadata/name") != hook.name) continue;
    const json& pod = kube::At(object, IsJob(hook) ? "/spec/template/spec" : "/spec");
    for (const char* field : {"/serviceAccountName", "/serviceAccount"}) {
      if (std::string name = Text(pod, field); !name.empty()) return name;
    }
  }
  return "default";
}

bool RunsPod(const Hook& hook) {
  return (IsJob(hook.object.ref) || IsPod(hook.object.ref)) && !hook.ServesOnlyDelete();
}

}  // namespace

Provenance::Provenance(kube::Client client, runtime::Inventory& inventory, Placement placement,
                       std::string ca_bundle)
    : client_(std::move(client)),
      inventory_(inventory),
      placement_(std::move(placement)),
      ca_bundle_(std::move(ca_bundle)),
      queue_([this](bool) { return Reconcile(); }),
      subscription_(inventory.Subscribe([this](const ReleaseKey&) { queue_.Add(true); })) {
  queue_.Add(true);
}

void Provenance::SetCaBundle(std::string ca_bundle) {
  const MutexLock lock(mutex_);
  ca_bundle_ = std::move(ca_bundle);
  queue_.Add(true);
}

std::vector<Provenance::Suspect> Provenance::SuspectsOf(const Revision& revision) const {
  const Record& record = revision.record;
  const auto secret = inventory_.ReadCopy(record.release, revision.body_id);
  const auto documents = secret.ok() ? helm::ReadDocuments(*secret) : secret.status();
  std::vector<Suspect> suspects;
  if (!documents.ok()) return suspects;
  const std::shared_ptr<const Release> release = inventory_.Known(record.release);
  for (std::size_t i = 0; i < std::min(record.contents.hooks.size(), documents->hooks.size()); ++i) {
    const ObjectRef& hook = record.contents.hooks[i].object.ref;
    // A record can name anyone's Job.
    if (!RunsPod(record.contents.hooks[i]) || !core::HasFoothold(*release, hook.ns)) continue;
    const std::string account = AccountOf(hook, documents->hooks[i]);
    if (!IsPlainName(hook.ns) || !IsPlainName(hook.name) || !IsPlainName(account)) continue;
    suspects.push_back({record.release, hook, fmt::format("system:serviceaccount:{}:{}", hook.ns, account),
                        record.contents.FindHook({"", "ServiceAccount", hook.ns, account}) != nullptr});
    if (suspects.size() == kMaxSuspectsPerRelease) break;
  }
  return suspects;
}

json Provenance::Configuration(const std::vector<Suspect>& suspects, const std::string& ca_bundle) const {
  // A token that is mounted into a Pod names that Pod, which tells a hook from an operator with the same
  // account.
  const std::string pod = fmt::format(
      "(has(request.userInfo.extra) && '{0}' in request.userInfo.extra ? request.userInfo.extra['{0}'][0] : "
      "'')",
      kPodNameExtra);
  std::vector<std::string> cases;
  cases.reserve(suspects.size());
  for (const Suspect& suspect : suspects) {
    cases.push_back(
        fmt::format("request.userInfo.username == '{}' && [{}].all(pod, pod == '' || pod.startsWith('{}'))",
                    suspect.user, pod, suspect.hook.name.substr(0, kSurePrefix)));
  }
  const json all = json::array({"*"});
  json object = Owned(ConfigurationTarget(), "ValidatingWebhookConfiguration", placement_);
  object["webhooks"].push_back(
      {{"name", "provenance.belay.dev"},
       {"admissionReviewVersions", json::array({"v1"})},
       {"sideEffects", "NoneOnDryRun"},
       {"failurePolicy", "Ignore"},
       {"timeoutSeconds", 3},
       {"clientConfig", ClientConfig(placement_, kProvenancePath, ca_bundle)},
       {"rules", json::array({{{"apiGroups", all},
                               {"apiVersions", all},
                               {"resources", all},
                               {"operations", json::array({"CREATE"})}}})},
       {"matchConditions",
        json::array({{{"name", "by-a-hook"}, {"expression", fmt::to_string(fmt::join(cases, " || "))}},
                     {{"name", "not-vital"},
                      {"expression", "!(request.resource.resource in ['nodes', 'leases', 'events'])"}}})}});
  return object;
}

bool Provenance::Reconcile() {
  // Without match conditions the webhook would be shown every creation in the cluster.
  if (!placement_.has_match_conditions) return true;
  decltype(by_digest_) current;
  std::vector<Suspect> suspects;
  for (const auto all = inventory_.AllKnown(); const auto& release : *all) {
    const Revision* newest = release->Newest();
    if (newest == nullptr || !IsPending(newest->record.status) ||
        std::ranges::none_of(newest->record.contents.hooks, RunsPod)) {
      continue;
    }
    const std::pair key(release->key, newest->record.digest);
    const auto known = by_digest_.find(key);
    const auto& own = current[key] =
        known == by_digest_.end() || known->second.empty() ? SuspectsOf(*newest) : known->second;
    if (suspects.size() + own.size() <= kMaxSuspects) suspects.insert(suspects.end(), own.begin(), own.end());
  }
  by_digest_ = std::move(current);

  json wanted;
  {
    const MutexLock lock(mutex_);
    if (!suspects.empty()) wanted = Configuration(suspects, ca_bundle_);
    suspects_ = std::move(suspects);
  }
  if (written_ == wanted.dump()) return true;
  written_.reset();
  absl::Status status;
  if (!wanted.is_null()) {
    status = client_.Apply(ConfigurationTarget(), wanted).status();
  } else if (status = client_.GetMetadata(ConfigurationTarget()).status(); status.ok()) {
    status = client_.Delete(ConfigurationTarget());
  }
  if (!status.ok() && !absl::IsNotFound(status)) {
    spdlog::warn("cannot follow what hooks create: {}", Message(status));
    return false;
  }
  written_ = wanted.dump();
  return true;
}

bool Provenance::IsAtWork(const Suspect& suspect, const Review& review) const {
  if (suspect.user != review.user) return false;
  if (review.pod.empty()) return suspect.own_account;
  if (IsPod(suspect.hook)) return review.pod == suspect.hook.name;
  const auto pod = client_.WithTimeout(std::chrono::seconds(2))
                       .GetMetadata({"", "v1", "pods", suspect.hook.ns, review.pod});
  return pod.ok() &&
         std::ranges::count(kube::ToLiveObject(*pod, {"", "Pod"}).owners, suspect.hook, &OwnerRef::ref) > 0;
}

http::Response Provenance::Note(const http::Request& request) {
  const absl::StatusOr<Review> review = ParseReview(request.body);
  if (!review.ok()) return {.status = 400, .body = Message(review.status()) + "\n"};
  const LiveObject object = kube::ToLiveObject(review->after, review->kind);
  std::vector<Suspect> suspects;
  if (review->verb == core::Verb::kCreate && !review->dry_run && !object.uid.empty()) {
    const MutexLock lock(mutex_);
    suspects = suspects_;
  }
  const auto maker = std::ranges::find_if(suspects, [&](const Suspect& s) { return IsAtWork(s, *review); });
  if (maker != suspects.end()) {
    spdlog::debug("{}: {} creates {}", maker->release, maker->hook, object.ref);
    inventory_.Post(maker->release, core::input::HookCreated{{object.ref, object.uid}});
  }
  return {.content_type = "application/json", .body = RenderAnswer(*review, {})};
}

}  // namespace belay::admission
