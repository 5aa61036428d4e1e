// How the webhook judges objects of releases that have no Helm records.
#include <fmt/format.h>

#include "agent/admission/webhook.h"
#include "agent/core/tracked.h"
#include "agent/kube/object.h"
#include "agent/runtime/tracker.h"

namespace belay::admission {

Answer Webhook::JudgeTracked(const Case& c, const core::ObjectRequest& request, ReleaseKey& owner) {
  const runtime::Tracker* tracker = inventory_.engines().tracker();
  if (tracker == nullptr || request.verb == core::Verb::kUpdate) return {};
  const Review& review = c.review;
  const nlohmann::json& object = request.verb == core::Verb::kCreate ? review.after : review.before;
  const bool cascading = !kube::Text(review.options, "/propagationPolicy").empty();

  for (const auto& release : inventory_.releases().All()) {
    if (!release->tracking) continue;
    const Marks marks = tracker->ReadMarks(*release->tracking, object, review.kind);
    if (!marks.tracked) continue;
    const ReleaseKey key = owner = release->key;

    // A cascade's first delete can come before the watch has shown that the engine's object is being deleted.
    const auto fresh = std::make_shared<Desired>();
    const ReleaseSnapshot remembered = inventory_.Get(key);
    const bool answered =
        core::NeedsFreshIntent(remembered, request, marks) && ReadInTime(c, [this, key, fresh] {
          *fresh = inventory_.GetWithFreshIntent(key).desired;
          return absl::OkStatus();
        });
    const auto weigh = [&] {
      return core::AdmitTracked(SnapshotOf(key, answered ? fresh.get() : nullptr), request, marks, cascading);
    };
    core::Verdict verdict = weigh();
    if (!verdict.allowed() && !verdict.repeat) {
      ReadInTime(c, [this, key] { return inventory_.Refresh(key); });
      verdict = weigh();
    }
    const bool uses_permit = verdict.consent && !verdict.consent->permit.empty();
    if (uses_permit && !review.dry_run && !UseConsent(c, key, verdict).ok())
      verdict.refusal = fmt::format("belay refused to {}: its journal cannot be written", verdict.what);
    if (!verdict.allowed()) return Refuse(c, key, verdict);

    if (request.object.allow_delete && request.verb == core::Verb::kDelete && !review.dry_run &&
        !request.object.terminating) {
      inventory_.Note({.release = key,
                       .kind = std::string(event_kind::kRemoval),
                       .who = review.user,
                       .what = "delete " + ToString(request.object.ref),
                       .why = "the annotation belay.dev/allow-delete"});
    }
  }
  if (!owner.name.empty()) return {};

  // A release that was made during an outage, or that an empty journal has not learnt of, has data too.
  std::optional<Release> presumed = tracker->Presume(object);
  if (!presumed || !presumed->tracking) return {};
  const ReleaseKey key = presumed->key;
  const Marks marks = tracker->ReadMarks(*presumed->tracking, object, review.kind);
  ReleaseSnapshot snapshot = SnapshotOf(key, nullptr);
  snapshot.release = std::make_shared<const Release>(*std::move(presumed));
  const core::Verdict verdict = core::AdmitTracked(snapshot, request, marks, cascading);
  return verdict.allowed() ? Answer{} : Refuse(c, key, verdict);
}

}  // namespace belay::admission
