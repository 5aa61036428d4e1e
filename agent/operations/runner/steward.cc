#include "agent/operations/runner/steward.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/core/chores.h"

namespace belay::operations {
namespace {

using core::Chore;

constexpr std::chrono::milliseconds kPause{200};

v1::PlanRequest RequestFor(const ReleaseSnapshot& snapshot, Chore chore) {
  v1::PlanRequest request;
  request.set_namespace_(snapshot.release->key.ns);
  request.set_name(snapshot.release->key.name);
  const std::string reason = snapshot.desired.engine + " no longer wants it, and a ReleasePolicy says so";
  if (chore == Chore::kRollBack)
    request.mutable_rollback()->set_revision(snapshot.release->LastGood()->record.revision);
  if (chore == Chore::kLetGo) request.mutable_let_go()->set_reason(reason);
  if (chore == Chore::kTearDown) request.mutable_teardown()->set_reason(reason);
  return request;
}

}  // namespace

Steward::Steward(Context& context, Runner& runner, std::function<bool()> enforcing,
                 std::function<bool(const ReleaseKey&)> uninstall_open)
    : context_(context),
      runner_(runner),
      enforcing_(std::move(enforcing)),
      uninstall_open_(std::move(uninstall_open)),
      belay_{.name = "belay", .client = context.client, .automatic = true},
      queue_(1, [this](const ReleaseKey& key) { return Attend(key); }),
      subscription_(context.inventory.Subscribe([this](const ReleaseKey& key) { queue_.Add(key, kPause); })) {
  queue_.Add({});
}

bool Steward::Attend(const ReleaseKey& key) {
  if (key.name.empty()) {
    for (const ReleaseSnapshot& snapshot : context_.inventory.All()) {
      if (core::ChooseChore(snapshot) != Chore::kNone) queue_.Add(snapshot.release->key);
    }
    return true;
  }
  const ReleaseSnapshot remembered = context_.inventory.Get(key);
  const Chore chore = core::ChooseChore(remembered);
  if (chore == Chore::kNone) return true;
  if (runner_.IsBusy(key)) return false;
  // The rest of that uninstall is refused by what the records say, so they must outlast it.
  if (const Seconds quiet = core::QuietPeriod(remembered, chore); quiet > Seconds() || uninstall_open_(key)) {
    queue_.Add(key, quiet + kPause);
    return true;
  }

  if (!context_.inventory.Refresh(key).ok()) return false;
  const ReleaseSnapshot snapshot = context_.inventory.GetWithFreshIntent(key);
  if (core::ChooseChore(snapshot) != chore) return false;
  const v1::PlanRequest request = RequestFor(snapshot, chore);
  if (chore == Chore::kRollBack) return RollBack(snapshot, request);
  if (!enforcing_()) return true;

  // One that stops short is tried again when the engine next does, and no sooner.
  const absl::Status taken =
      context_.inventory.releases().Decide(key, [](Release& release, journal::Change&) {
        if (release.binding) release.binding->uninstall_tried = false;
        return absl::OkStatus();
      });
  return taken.ok() && Submit(key, request);
}

bool Steward::RollBack(const ReleaseSnapshot& snapshot, const v1::PlanRequest& request) {
  const ReleaseKey& key = snapshot.release->key;
  const std::string& failed = snapshot.release->Newest()->record.uid;
  if (tried_[key] == failed) return true;
  const absl::StatusOr<v1::Plan> plan = runner_.Plan(belay_, request);
  if (absl::IsUnavailable(plan.status())) return false;
  tried_[key] = failed;
  const absl::Status obstacle = plan.ok() && plan->has_refusal() ? ToStatus(plan->refusal()) : plan.status();
  if (obstacle.ok() && enforcing_()) return Submit(key, request);

  const std::string what = obstacle.ok() ? "would " + plan->summary() : "did not roll back";
  // An error can quote a chart's values; a refusal cannot.
  const std::string why = obstacle.ok() ? "a ReleasePolicy has autoRollback"
                          : plan.ok()   ? Message(obstacle)
                                        : absl::StatusCodeToString(obstacle.code());
  spdlog::warn("{}: {}: {}", ToString(key), what, why);
  context_.inventory.Note(
      {.release = key, .kind = std::string(event_kind::kRepair), .who = "belay", .what = what, .why = why});
  return true;
}

bool Steward::Submit(const ReleaseKey& key, const v1::PlanRequest& request) {
  const absl::Status status = runner_.Submit(belay_, request, {}).status();
  if (!status.ok())
    spdlog::warn("{}: cannot carry out its ReleasePolicy: {}", ToString(key), Message(status));
  return status.ok();
}

}  // namespace belay::operations
