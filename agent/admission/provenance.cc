#include "agent/admission/provenance.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/core/classify.h"
#include "agent/helm/manifest.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"

namespace belay::admission {
namespace {

// These bound what records, which anyone can write, make the API server evaluate.
constexpr std::size_t kMaxSuspectsPerRelease = 16;
constexpr std::size_t kMaxSuspects = 256;
// A Job shortens a long name to make its Pods'.
constexpr std::size_t kSurePrefix = 40;

// As Kubernetes allows, and so safe between quotes in CEL.
bool IsPlainName(const std::string& name) {
  return !name.empty() && name.size() <= 253 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string::npos;
}

std::string AccountOf(const ObjectRef& hook, const std::string& manifest) {
  for (const json& object : helm::DocumentToJson(manifest).value_or(std::vector<json>())) {
    if (Text(object, "/kind") != hook.kind || Text(object, "/metadata/name") != hook.name) continue;
    const json& pod = At(object, IsJob(hook) ? "/spec/template/spec" : "/spec");
    for (const char* field : {"/serviceAccountName", "/serviceAccount"}) {
      if (std::string name = Text(pod, field); !name.empty()) return name;
    }
  }
  return "default";
}

bool RunsPod(const Hook& hook) { return IsJobOrPod(hook.object.ref) && !hook.ServesOnlyDelete(); }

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
  ca_bundle_.Set(std::move(ca_bundle));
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

std::string Provenance::MatchCondition(const std::vector<Suspect>& suspects) {
  // A token that is mounted into a Pod names that Pod, which tells a hook from an operator with the same
  // account.
  const std::string pod = fmt::format(
      "(has(request.userInfo.extra) && '{0}' in request.userInfo.extra ? request.userInfo.extra['{0}'][0] : "
      "'')",
      kPodNameExtra);
  const auto is_by = [&](const Suspect& suspect) {
    return fmt::format(
        "request.userInfo.username == '{}' && [{}].all(pod, pod == '' || pod.startsWith('{}'))", suspect.user,
        pod, suspect.hook.name.substr(0, kSurePrefix));
  };
  return fmt::to_string(fmt::join(Transformed(suspects, is_by), " || "));
}

bool Provenance::Reconcile() {
  // Without match conditions the webhook would be shown every creation in the cluster.
  if (!placement_.has_match_conditions || placement_.autopilot) return true;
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
    if (suspects.size() + own.size() <= kMaxSuspects) Append(suspects, own);
  }
  by_digest_ = std::move(current);

  json wanted;
  if (!suspects.empty())
    wanted = ProvenanceConfiguration(placement_, MatchCondition(suspects), ca_bundle_.Get());
  suspects_.Set(std::move(suspects));
  if (written_ == wanted.dump()) return true;
  written_.reset();
  absl::Status status =
      (wanted.is_null() ? client_.GetMetadata(kProvenanceTarget) : client_.Apply(kProvenanceTarget, wanted))
          .status();
  if (wanted.is_null() && status.ok()) status = client_.Delete(kProvenanceTarget);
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
  if (review->verb == core::Verb::kCreate && !review->dry_run && !object.uid.empty())
    suspects = suspects_.Get();
  if (const Suspect* maker = FindIf(suspects, [&](const Suspect& s) { return IsAtWork(s, *review); })) {
    spdlog::debug("{}: {} creates {}", maker->release, maker->hook, object.ref);
    inventory_.Post(maker->release, core::input::HookCreated{{object.ref, object.uid}});
  }
  return {
      .content_type = "application/json", .body = RenderAnswer(*review, {}), .may_be_late = review->dry_run};
}

}  // namespace belay::admission
