#include "agent/operations/runner/runner.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/runtime/tracker.h"

namespace belay::operations {
namespace {

using core::Work;
using core::WorkOutcome;

// One effect::Perform.
class Job {
 public:
  using Performed = core::input::Performed;

  Job(Context& context, Runner& runner, const core::effect::Perform& perform)
      : context_(context), runner_(runner), perform_(perform) {
    request_.set_namespace_(release_.key.ns);
    request_.set_name(release_.key.name);
  }

  Performed Start() {
    if (perform_.work == Work::kResumeEngine) {
      if (const absl::Status settled = context_.settle_guard(); !settled.ok()) return OutcomeOf(settled);
      if (!release_.tracking) return OutcomeOf(context_.inventory.engines().RetrySuccessor(release_));
      const runtime::Tracker& tracker = *context_.inventory.TrackerOf(release_);
      return OutcomeOf(tracker.Prompt(*release_.tracking, release_.removal->covers_data));
    }
    if (runner_.IsBusy(release_.key)) return {WorkOutcome::kRetry, perform_.reported};
    if (perform_.work == Work::kRepair) return Repair();
    if (perform_.work == Work::kRollBack) return RollBack();
    if (perform_.work == Work::kSetAside) return SetObjectsAside();
    if (release_.tracking) return TearDownInOrder();
    const std::string reason =
        perform_.snapshot.desired.engine + " no longer wants it, and a ReleasePolicy says so";
    perform_.work == Work::kLetGo ? request_.mutable_let_go()->set_reason(reason)
                                  : request_.mutable_teardown()->set_reason(reason);
    const absl::Status taken = context_.inventory.Decide(release_.key, core::decision::AnswerUninstall{});
    return OutcomeOf(taken.ok() ? Submit() : taken);
  }

 private:
  Performed Repair() {
    request_.mutable_recover();
    const absl::StatusOr<v1::Plan> plan = runner_.Plan(belay_, request_);
    if (!plan.ok()) return OutcomeOf(WithContext(plan.status(), "cannot plan its repair"));
    const bool is_new = perform_.reported != plan->digest();
    if (is_new && plan->has_refusal()) spdlog::warn("{}", plan->refusal().message());
    if (plan->steps().empty())
      return {plan->has_refusal() ? WorkOutcome::kRetry : WorkOutcome::kDone, plan->digest()};
    if (perform_.enforcing) {
      OutcomeOf(WithContext(Submit(), "cannot start its repair"));
      // Looking again costs nothing if it worked, and backs off if it keeps failing.
      return {WorkOutcome::kRetry, plan->digest()};
    }
    if (is_new) {
      for (const v1::Step& step : plan->steps()) Report("would " + step.what(), step.why());
      context_.metrics.CountRepair(telemetry::RepairResult::kAudited);
    }
    return {WorkOutcome::kDone, plan->digest()};
  }

  Performed RollBack() {
    request_.mutable_rollback()->set_revision(release_.LastGood()->record.revision);
    const absl::StatusOr<v1::Plan> plan = runner_.Plan(belay_, request_);
    if (absl::IsUnavailable(plan.status())) return OutcomeOf(plan.status());
    if (plan.ok() && !plan->has_refusal()) {
      if (perform_.enforcing) return OutcomeOf(Submit());
      Report("would " + plan->summary(), "a ReleasePolicy has autoRollback");
    } else {
      // An error can quote a chart's values; a refusal cannot.
      Report("did not roll back",
             plan.ok() ? plan->refusal().message() : absl::StatusCodeToString(plan.status().code()));
    }
    return {WorkOutcome::kRefused};
  }

  Performed SetObjectsAside() {
    request_.mutable_let_go()->set_reason(perform_.snapshot.desired.engine + " still wants them");
    const absl::Status taken = context_.inventory.Decide(release_.key, core::decision::AnswerUninstall{});
    return OutcomeOf(taken.ok() ? Submit() : taken);
  }

  Performed TearDownInOrder() {
    request_.mutable_teardown();
    const absl::StatusOr<v1::Plan> plan = runner_.Plan(belay_, request_);
    if (!plan.ok() || !plan->has_refusal()) return OutcomeOf(plan.ok() ? Submit() : plan.status());
    const std::string& why = plan->refusal().message();
    if (why != perform_.reported) Report("held its removal", why, event_kind::kRefusal);
    return {WorkOutcome::kRefused, why};
  }

  absl::Status Submit() { return runner_.Submit(belay_, request_, {}).status(); }

  Performed OutcomeOf(const absl::Status& status) const {
    if (!status.ok() && !absl::IsCancelled(status))
      spdlog::warn("{}: {}; trying again", release_.key, Message(status));
    return {status.ok() ? WorkOutcome::kDone : WorkOutcome::kRetry, perform_.reported};
  }

  void Report(const std::string& what, const std::string& why, const char* kind = event_kind::kRepair) {
    context_.inventory.Note(EventOf(release_.key, belay_, kind, what, why));
  }

  Context& context_;
  Runner& runner_;
  const core::effect::Perform& perform_;
  const Release& release_ = *perform_.snapshot.release;
  const Caller belay_{.name = "belay", .client = context_.client, .automatic = true};
  v1::PlanRequest request_;
};

}  // namespace

ReleaseReconciler::ReleaseReconciler(Context& context, Runner& runner)
    : subscription_(context.inventory.SetPerformer(
          [&](const auto& perform) { return Job(context, runner, perform).Start(); })) {
  context.inventory.SetRole(runtime::Inventory::Role::kServing);
}

}  // namespace belay::operations
