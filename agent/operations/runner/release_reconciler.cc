#include "agent/operations/runner/release_reconciler.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/runtime/tracker.h"

namespace belay::operations {
namespace {

using core::Work;
using core::WorkOutcome;

core::input::Performed OutcomeOf(const core::effect::Perform& perform, const absl::Status& status) {
  if (!status.ok() && !absl::IsCancelled(status))
    spdlog::warn("{}: {}; trying again", perform.snapshot.release->key, Message(status));
  return {status.ok() ? WorkOutcome::kDone : WorkOutcome::kRetry, perform.reported};
}

}  // namespace

ReleaseReconciler::ReleaseReconciler(Context& context, Runner& runner)
    : context_(context),
      runner_(runner),
      belay_{.name = "belay", .client = context.client, .automatic = true},
      subscription_(
          context.inventory.SetPerformer([this](const Perform& perform) { return Start(perform); })) {
  context.inventory.SetRole(runtime::Inventory::Role::kServing);
}

core::input::Performed ReleaseReconciler::Start(const Perform& perform) {
  const Release& release = *perform.snapshot.release;
  if (perform.work == Work::kResumeEngine) {
    absl::Status status = context_.settle_guard();
    if (status.ok())
      status = context_.inventory.TrackerOf(release)->Prompt(*release.tracking, release.removal->covers_data);
    return OutcomeOf(perform, status);
  }
  if (runner_.IsBusy(release.key)) return {WorkOutcome::kRetry, perform.reported};

  v1::PlanRequest request;
  request.set_namespace_(release.key.ns);
  request.set_name(release.key.name);
  if (perform.work == Work::kRepair) {
    request.mutable_recover();
    return Repair(perform, request);
  }
  if (perform.work == Work::kRollBack) {
    request.mutable_rollback()->set_revision(release.LastGood()->record.revision);
    return RollBack(perform, request);
  }
  if (release.tracking) {
    request.mutable_teardown();
    return TearDownInOrder(perform, request);
  }
  const std::string reason =
      perform.snapshot.desired.engine + " no longer wants it, and a ReleasePolicy says so";
  perform.work == Work::kLetGo ? request.mutable_let_go()->set_reason(reason)
                               : request.mutable_teardown()->set_reason(reason);
  const absl::Status taken = context_.inventory.Decide(release.key, core::decision::AnswerUninstall{});
  return OutcomeOf(perform, taken.ok() ? Submit(request) : taken);
}

core::input::Performed ReleaseReconciler::Repair(const Perform& perform, const v1::PlanRequest& request) {
  const absl::StatusOr<v1::Plan> plan = runner_.Plan(belay_, request);
  if (!plan.ok()) return OutcomeOf(perform, WithContext(plan.status(), "cannot plan its repair"));
  const bool is_new = perform.reported != plan->digest();
  if (is_new && plan->has_refusal()) spdlog::warn("{}", plan->refusal().message());
  if (plan->steps().empty())
    return {plan->has_refusal() ? WorkOutcome::kRetry : WorkOutcome::kDone, plan->digest()};
  if (perform.enforcing) {
    OutcomeOf(perform, WithContext(Submit(request), "cannot start its repair"));
    // Looking again costs nothing if it worked, and backs off if it keeps failing.
    return {WorkOutcome::kRetry, plan->digest()};
  }
  if (is_new) {
    for (const v1::Step& step : plan->steps())
      Report(perform, event_kind::kRepair, "would " + step.what(), step.why());
    context_.metrics.CountRepair(telemetry::RepairResult::kAudited);
  }
  return {WorkOutcome::kDone, plan->digest()};
}

core::input::Performed ReleaseReconciler::RollBack(const Perform& perform, const v1::PlanRequest& request) {
  const absl::StatusOr<v1::Plan> plan = runner_.Plan(belay_, request);
  if (absl::IsUnavailable(plan.status())) return OutcomeOf(perform, plan.status());
  if (plan.ok() && !plan->has_refusal()) {
    if (perform.enforcing) return OutcomeOf(perform, Submit(request));
    Report(perform, event_kind::kRepair, "would " + plan->summary(), "a ReleasePolicy has autoRollback");
  } else {
    // An error can quote a chart's values; a refusal cannot.
    Report(perform, event_kind::kRepair, "did not roll back",
           plan.ok() ? plan->refusal().message() : absl::StatusCodeToString(plan.status().code()));
  }
  return {WorkOutcome::kRefused};
}

core::input::Performed ReleaseReconciler::TearDownInOrder(const Perform& perform,
                                                          const v1::PlanRequest& request) {
  const absl::StatusOr<v1::Plan> plan = runner_.Plan(belay_, request);
  if (!plan.ok() || !plan->has_refusal())
    return OutcomeOf(perform, plan.ok() ? Submit(request) : plan.status());
  const std::string& why = plan->refusal().message();
  if (why != perform.reported) Report(perform, event_kind::kRefusal, "held its removal", why);
  return {WorkOutcome::kRefused, why};
}

void ReleaseReconciler::Report(const Perform& perform, std::string_view kind, const std::string& what,
                               const std::string& why) {
  const ReleaseKey& key = perform.snapshot.release->key;
  spdlog::warn("{}: {}: {}", key, what, why);
  context_.inventory.Note(EventOf(key, belay_, kind, what, why));
}

}  // namespace belay::operations
