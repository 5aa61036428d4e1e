// How each kind of request is judged. webhook_effects.cc has what follows from a verdict.
#include "agent/admission/webhook.h"
#include "agent/base/scheduler.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "agent/admission/setup.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/chores.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "agent/runtime/live_objects.h"

namespace belay::admission {
namespace {

using core::Verb;
using core::Verdict;

// The API server gives up after 3 s, and then lets the request through.
constexpr std::chrono::milliseconds kTimeToAnswer{2500};
constexpr std::string_view kProbePath = "/probe/";

absl::StatusOr<Record> WrittenRecord(const Review& review) {
  BELAY_ASSIGN_OR_RETURN(const helm::Secret secret, helm::ParseSecret(review.secret));
  return helm::DecodeRecord(secret);
}

bool IsController(const Review& review) {
  return std::ranges::find(kControllers, review.user) != kControllers.end();
}

// The API server adds the UID to anyone's deletion of a Namespace or a CRD.
bool SenderNamedUid(const Review& review) {
  const ObjectRef ref{review.kind.group, review.kind.kind};
  return !IsNamespace(ref) && !IsCrd(ref) && !kube::Text(review.options, "/preconditions/uid").empty();
}

bool IsByBelay(const Review& review) {
  return kube::Text(review.options, "/fieldManager") == "belay" || SenderNamedUid(review);
}

telemetry::VerdictResult ResultOf(const Answer& answer) {
  if (!answer.refusal.empty()) return telemetry::VerdictResult::kRefused;
  return answer.warning.empty() ? telemetry::VerdictResult::kAllowed : telemetry::VerdictResult::kAudited;
}

}  // namespace

Webhook::Webhook(const kube::Client& client, runtime::Inventory& inventory, kube::DiscoveryCache& discovery,
                 AdmissionConfigReconciler& admission_config, telemetry::Metrics& metrics)
    : client_(client),
      inventory_(inventory),
      discovery_(discovery),
      admission_config_(admission_config),
      metrics_(metrics),
      events_(client) {}

http::Response Webhook::Handle(const http::Request& request) {
  const Clock::time_point began = request.received;
  const absl::StatusOr<Review> review = ParseReview(request.body);
  if (!review.ok()) {
    spdlog::warn("webhook: {}", Message(review.status()));
    metrics_.CountVerdict(telemetry::VerdictResult::kError, Clock::now() - began);
    return {.status = 400, .body = Message(review.status()) + "\n"};
  }
  Answer answer;
  if (const std::size_t probe = request.path.rfind(kProbePath); probe != std::string::npos) {
    answer.refusal = WebhookProbeRefusal(request.path.substr(probe + kProbePath.size()));
  } else {
    answer = Judge({*review, began + kTimeToAnswer});
    metrics_.CountVerdict(ResultOf(answer), Clock::now() - began);
  }
  return {.content_type = "application/json", .body = RenderAnswer(*review, answer)};
}

Answer Webhook::Judge(const Case& c) {
  const Review& review = c.review;
  if (review.kind == GroupKind{"", "Secret"}) {
    if (const auto version =
            runtime::ToRecordVersion(review.verb == Verb::kCreate ? review.after : review.before)) {
      if (review.verb == Verb::kCreate) return JudgeRevision(c, *version);
      return review.verb == Verb::kUpdate ? JudgeRecordUpdate(c, *version) : JudgeRecordDelete(c, *version);
    }
  }
  return IsController(review) ? Answer{} : JudgeObject(c);
}

Answer Webhook::JudgeRevision(const Case& c, const runtime::RecordVersion& version) {
  const ReleaseKey& key = version.release;
  const absl::StatusOr<Record> next = WrittenRecord(c.review);
  if (!next.ok() || !IsPending(next->status) || next->revision == 1) return {};

  // The revision before it may have ended a moment ago.
  const std::shared_ptr<const Release> known = inventory_.releases().Get(key);
  const Revision* base = known->Newest();
  if (base == nullptr || base->record.revision != next->revision - 1 || IsPending(base->record.status)) {
    ReadInTime(c, [this, key] { return inventory_.Refresh(key); });
  }
  std::vector<core::ObjectRequest> dropped = ReadDropped(c, *inventory_.releases().Get(key), *next);
  const Verdict verdict =
      Weigh(c, key, [&](const ReleaseSnapshot& snapshot, core::RefusedUninstalls& attempts) {
        Verdict judged = core::AdmitRevision(snapshot, *next, dropped);
        if (judged.allowed()) attempts.YieldToPrune(core::Dropped(*snapshot.release, *next));
        return judged;
      });
  if (!verdict.allowed()) return Refuse(c, key, verdict);

  // No webhook is called when Helm prunes one of these, so the admission policy must hear of it now.
  std::erase_if(dropped, [](const auto& drop) { return !IsWebhookConfiguration(drop.object.ref); });
  if (c.review.dry_run || dropped.empty()) return {};
  std::vector<LiveObject> marked;
  for (const core::ObjectRequest& drop : dropped) {
    if (drop.object.mark == key) marked.push_back(drop.object);
  }
  Settle(c, key, marked);
  return {};
}

std::vector<core::ObjectRequest> Webhook::ReadDropped(const Case& c, const Release& release,
                                                      const Record& next) {
  std::vector<core::ObjectRequest> dropped;
  for (const ObjectRef& ref : core::Dropped(release, next)) {
    if (release.FindData(ref) == nullptr && !IsDataKind(ref) && !IsWebhookConfiguration(ref)) continue;
    const auto left = std::chrono::duration_cast<std::chrono::milliseconds>(c.deadline - Clock::now()) / 2;
    auto request = runtime::ReadForDelete(client_.WithTimeout(std::max(left, std::chrono::milliseconds(1))),
                                          discovery_, ref);
    if (!request.ok()) {
      // What cannot be read counts as the release's data.
      dropped.push_back({.object = {.ref = ref, .mark = release.key}});
    } else if (*request) {
      dropped.push_back(**std::move(request));
    }
  }
  return dropped;
}

bool Webhook::ObjectsStand(const Case& c, const Release& release) {
  core::RefusedUninstalls attempts;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto open = attempts_.find(release.key); open != attempts_.end()) attempts = open->second;
  }
  if (release.Newest() == nullptr) return false;
  for (const ManifestObject& object : release.Newest()->record.contents.objects) {
    // The uninstall may have read an older record, so only what it has left to delete counts.
    if (!attempts.TakeObjectDelete(object.ref, Now())) continue;
    const auto left = std::chrono::duration_cast<std::chrono::milliseconds>(c.deadline - Clock::now()) / 2;
    if (left < kTimeToAnswer / 4) return false;
    const auto live = kube::ReadLiveObject(client_.WithTimeout(left), *discovery_.Get(), object.ref);
    if (live.ok() && *live && (*live)->mark == release.key && !(*live)->terminating) return true;
  }
  return false;
}

Answer Webhook::JudgeRecordUpdate(const Case& c, const runtime::RecordVersion& version) {
  const ReleaseKey& key = version.release;
  // Annotating a stuck record, for break-glass say, begins nothing.
  if (c.review.same_data) return {};
  if (kube::Label(c.review.after, "status") == "superseded") {
    const std::scoped_lock lock(mutex_);
    if (!attempts_.contains(key)) return {};
  }
  const absl::StatusOr<Record> written = WrittenRecord(c.review);
  if (!written.ok()) return {};
  const bool read = ReadInTime(c, [this, version] { return inventory_.CatchUp(version); });

  const LiveObject before = kube::ToLiveObject(c.review.before, c.review.kind);
  const Admit admit = [&](const ReleaseSnapshot& snapshot, core::RefusedUninstalls& attempts) {
    return core::AdmitRecordUpdate(snapshot, before, *written, attempts, IsByBelay(c.review));
  };
  const bool may_be_held_off = IsUninstall(written->status) && !IsByBelay(c.review) &&
                               core::TeardownHasPrecedence(inventory_.Get(key));
  Verdict verdict = Weigh(c, key, admit, may_be_held_off);
  if (verdict.begins_removal && !c.review.dry_run && read) {
    if (!UseConsent(c, key, verdict).ok()) verdict = Weigh(c, key, admit);
    if (verdict.allowed() && inventory_.releases().Get(key)->level != Level::kObserved) Settle(c);
  }
  if (verdict.allowed()) return {};

  Answer answer = Refuse(c, key, verdict);
  if (c.review.dry_run || verdict.repeat) return answer;
  if (answer.refusal.empty()) {
    inventory_.BeginRemoval(key, {.authority = "the guard was not enforcing", .who = c.review.user})
        .IgnoreError();
  } else {
    // Helm carries on regardless, so the rest of its attempt must find the guard up to date.
    Settle(c);
  }
  return answer;
}

Answer Webhook::JudgeRecordDelete(const Case& c, const runtime::RecordVersion& version) {
  const ReleaseKey& key = version.release;
  ReadInTime(c, [this, version] { return inventory_.CatchUp(version); });
  if (IsController(c.review)) return {};
  const core::RecordDelete request{.record = kube::ToLiveObject(c.review.before, c.review.kind),
                                   .revision = version.revision,
                                   .objects_stand = ObjectsStand(c, *inventory_.releases().Get(key)),
                                   .by_belay = IsByBelay(c.review)};
  const Verdict verdict =
      Weigh(c, key, [&](const ReleaseSnapshot& snapshot, core::RefusedUninstalls& attempts) {
        return core::AdmitRecordDelete(snapshot, request, attempts);
      });
  if (!verdict.allowed()) return Refuse(c, key, verdict);

  if (kube::Text(c.review.options, "/propagationPolicy").empty() && !c.review.dry_run)
    Settle(c, key, {request.record});
  return {};
}

Answer Webhook::JudgeObject(const Case& c) {
  const Review& review = c.review;
  const bool deleting = review.verb == Verb::kDelete;
  core::ObjectRequest request{
      .verb = review.verb,
      .object = kube::ToLiveObject(review.verb == Verb::kCreate ? review.after : review.before, review.kind),
      .orphaning = kube::Text(review.options, "/propagationPolicy") == "Orphan",
      .by_uid = !kube::Text(review.options, "/preconditions/uid").empty(),
      .by_belay = IsByBelay(review)};
  const LiveObject& object = request.object;
  // The garbage collector, under whichever account it runs; or belay, stopping a hook.
  if (SenderNamedUid(review) && !object.owners.empty()) return {};
  if (review.verb == Verb::kUpdate &&
      !kube::Annotation(review.after, runtime::kHookStartedAnnotation).empty())
    return {};

  ReleaseKey owner;
  Answer tracked = JudgeTracked(c, request, owner);
  if (!tracked.refusal.empty() || !tracked.warning.empty()) return tracked;

  std::set<ReleaseKey> keys;
  if (object.mark && runtime::IsReleaseName(object.mark->name) && runtime::IsReleaseName(object.mark->ns)) {
    keys.insert(*object.mark);
  }
  if (!object.hook_events.empty() || IsDataKind(object.ref)) {
    const std::shared_ptr<const Claims> claims = inventory_.claims();
    for (const auto& release : inventory_.releases().All()) {
      if (core::Concerns(*release, *claims, object)) keys.insert(release->key);
    }
  }
  if (deleting && IsCrd(object.ref) && !keys.empty()) {
    request.instances =
        runtime::CountInstances(client_.WithTimeout(std::chrono::seconds(1)), discovery_, object.ref.name);
  }

  std::map<ReleaseKey, Verdict> verdicts;
  for (const ReleaseKey& key : keys) {
    const Verdict& verdict = verdicts[key] = Weigh(
        c, key,
        [&](const ReleaseSnapshot& snapshot, auto& attempts) {
          return core::AdmitObject(snapshot, *inventory_.claims(), request, attempts);
        },
        core::StartsDeleteHook(*inventory_.releases().Get(key), request));
    if (!verdict.allowed()) return Refuse(c, key, verdict);
  }
  if (!deleting || review.dry_run) return {};

  for (auto& [key, verdict] : verdicts) {
    if (object.allow_delete && !object.terminating) {
      inventory_.Note({.release = key,
                       .kind = std::string(event_kind::kRemoval),
                       .who = review.user,
                       .what = "delete " + ToString(object.ref),
                       .why = "the annotation belay.dev/allow-delete"});
    }
    if (!verdict.consent || verdict.consent->permit.empty() || UseConsent(c, key, verdict).ok()) continue;
    verdict.refusal = fmt::format("belay refused to {}: its journal cannot be written", verdict.what);
    return Refuse(c, key, verdict);
  }
  if (IsNamespace(object.ref) && !object.terminating) NoteNamespaceDeletion(c, object.ref.name);
  Settle(c, keys.empty() ? owner : *keys.begin(), {object});
  return {};
}

}  // namespace belay::admission
