#include "agent/operations/runner/usher.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/tracked.h"
#include "agent/runtime/tracker.h"

namespace belay::operations {
namespace {

using core::RemovalStep;

constexpr Seconds kPauseAfterTeardown{20};
constexpr Seconds kPauseAfterRefusal{120};

}  // namespace

Usher::Usher(Context& context, Runner& runner, std::function<bool()> enforcing)
    : context_(context),
      runner_(runner),
      enforcing_(std::move(enforcing)),
      belay_{.name = "belay", .client = context.client, .automatic = true},
      queue_(1, [this](const ReleaseKey& key) { return Attend(key); }),
      subscription_(context.inventory.Subscribe([this](const ReleaseKey& key) { queue_.Add(key); })) {
  queue_.Add({});
}

bool Usher::Attend(const ReleaseKey& key) {
  if (key.name.empty()) {
    for (const auto& release : context_.inventory.releases().All()) {
      if (release->tracking && release->tracking->present) queue_.Add(release->key);
    }
    return true;
  }
  const ReleaseSnapshot snapshot = context_.inventory.Get(key);
  const Release& release = *snapshot.release;
  if (!release.tracking || !core::IsLeaving(snapshot) || !core::LeavingConsent(snapshot) || !enforcing_()) {
    attempts_.erase(key);
    return true;
  }
  Attempt& attempt = attempts_[key];
  absl::Status status;
  const RemovalStep step = core::NextRemovalStep(snapshot);
  if (step == RemovalStep::kBegin) {
    status = Begin(key);
  } else if (step == RemovalStep::kTearDown) {
    status = TearDown(snapshot, attempt);
  } else if (release.removal && !attempt.resumed &&
             (core::IsRemovedInOrder(snapshot) || release.removal->covers_data)) {
    // Left to itself, the engine would try again only minutes after a refusal.
    status = context_.settle_guard();
    if (status.ok())
      status =
          context_.inventory.engines().tracker()->Prompt(*release.tracking, release.removal->covers_data);
    attempt.resumed = status.ok();
  }
  if (!status.ok() && !absl::IsCancelled(status)) spdlog::warn("{}: {}", ToString(key), Message(status));
  return status.ok();
}

absl::Status Usher::Begin(const ReleaseKey& key) {
  // A permit must meet the very object that is being deleted, and a release may have gained data since.
  BELAY_RETURN_IF_ERROR(context_.inventory.RefreshTracked(key, context_.discovery));
  const ReleaseSnapshot snapshot = context_.inventory.GetWithFreshIntent(key);
  if (snapshot.desired.intent == Intent::kUnknown) return absl::UnavailableError(snapshot.desired.why);
  if (core::NextRemovalStep(snapshot) != RemovalStep::kBegin) return absl::OkStatus();
  const core::Consent consent = core::LeavingConsent(snapshot).value_or(core::Consent());
  spdlog::info("{}: its removal is allowed, by {}", ToString(key), consent.authority);
  // A permit that only lets the hooks run leaves the data protected.
  const bool covers_data = consent.by_person && snapshot.desired.intent == Intent::kUnwanted;
  return context_.inventory.BeginRemoval(
      key, {.authority = consent.authority, .who = snapshot.desired.engine, .covers_data = covers_data});
}

absl::Status Usher::TearDown(const ReleaseSnapshot& snapshot, Attempt& attempt) {
  const ReleaseKey& key = snapshot.release->key;
  const bool unattended = snapshot.settings.teardown.unattended.value_or(false);
  if (std::exchange(attempt.unattended, unattended) != unattended) attempt.next = {};
  attempt.resumed = false;
  if (snapshot.now < attempt.next || runner_.IsBusy(key)) {
    queue_.Add(key, std::max(attempt.next - snapshot.now, Seconds(1)));
    return absl::OkStatus();
  }
  v1::PlanRequest request;
  request.set_namespace_(key.ns);
  request.set_name(key.name);
  request.mutable_teardown();
  attempt.next = snapshot.now + kPauseAfterTeardown;
  BELAY_ASSIGN_OR_RETURN(const v1::Plan plan, runner_.Plan(belay_, request));
  queue_.Add(key, kPauseAfterTeardown);
  if (!plan.has_refusal()) return runner_.Submit(belay_, request, {}).status();

  attempt.next = snapshot.now + kPauseAfterRefusal;
  const std::string& why = plan.refusal().message();
  if (std::exchange(attempt.refusal, why) == why) return absl::OkStatus();
  spdlog::warn("{}: {}", ToString(key), why);
  context_.inventory.Note({.release = key,
                           .kind = std::string(event_kind::kRefusal),
                           .who = "belay",
                           .what = "held its removal",
                           .why = why});
  return absl::OkStatus();
}

}  // namespace belay::operations
