#include "agent/operations/runner/runner.h"

#include "agent/base/status.h"
#include "agent/core/engine.h"
#include "agent/operations/apply/apply.h"
#include "agent/operations/permit.h"
#include "agent/operations/recover.h"
#include "agent/operations/restore/delete_with_trash.h"
#include "agent/operations/restore/empty_trash.h"
#include "agent/operations/restore/restore.h"
#include "agent/operations/revoke_permit.h"
#include "agent/operations/teardown/backend.h"
#include "agent/operations/teardown/let_go.h"
#include "agent/operations/teardown/teardown.h"
#include "agent/operations/tracked/tracked.h"

namespace belay::operations {
namespace {

std::unique_ptr<teardown::TeardownBackend> MakeBackend(const teardown::Deletion& deletion) {
  return (deletion.snapshot.release->tracking ? MakeTrackedBackend : teardown::MakeHelmBackend)(deletion);
}

std::unique_ptr<Action> MakeTeardown(Context& context, const Caller& caller, const ReleaseKey& key,
                                     const v1::DeleteSpec& spec, const json& checkpoint = nullptr) {
  return WithTrash(context, caller, key, spec,
                   MakeDelete(context, caller, key, spec, MakeBackend, checkpoint), checkpoint);
}

// Refuses what the release's engine would undo.
class EngineCheck final : public ReleaseAction<v1::PlanRequest> {
 public:
  EngineCheck(Context& context, const Caller& caller, const ReleaseKey& key, const v1::PlanRequest& request,
              core::Command command, std::unique_ptr<Action> action)
      : ReleaseAction(context, caller, key, request), command_(command), action_(std::move(action)) {}

  absl::StatusOr<v1::Plan> Plan() override {
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    const core::Objection objection = core::EngineObjection(context_.inventory.GetWithFreshIntent(key_),
                                                            command_, spec_.rollback().revision());
    if (objection.refuses) return LeaveToEngine(key_, objection.text);
    BELAY_ASSIGN_OR_RETURN(v1::Plan plan, action_->Plan());
    if (!objection.text.empty()) plan.add_warnings(objection.text);
    return plan;
  }

  absl::Status Run(Execution& execution) override { return action_->Run(execution); }

 private:
  const core::Command command_;
  const std::unique_ptr<Action> action_;
};

// A recovery mends only records, so its plan names the command that puts missing objects back.
class MissingObjectsCheck final : public ReleaseAction<v1::PlanRequest> {
 public:
  MissingObjectsCheck(Context& context, const Caller& caller, const ReleaseKey& key,
                      const v1::PlanRequest& request)
      : ReleaseAction(context, caller, key, request),
        recover_(MakeRecover(context, caller, key, request.recover().writer())) {}

  absl::StatusOr<v1::Plan> Plan() override {
    BELAY_ASSIGN_OR_RETURN(v1::Plan plan, recover_->Plan());
    if (caller_.automatic || !plan.steps().empty()) return plan;
    BELAY_RETURN_IF_ERROR(CheckObjects(context_, key_));
    const core::Diagnosis found = core::Diagnose(context_.inventory.Get(key_));
    if (found.state != core::State::kDegraded) return plan;
    plan.set_summary(fmt::format("recover {}, which is {}", key_, found.state));
    plan.add_warnings(fmt::format("Its records are sound, but {}. Run: {}", found.problem, found.remedy));
    return plan;
  }

  absl::Status Run(Execution& execution) override { return recover_->Run(execution); }

 private:
  const std::unique_ptr<Action> recover_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Action>> MakeAction(Context& context, const Caller& caller,
                                                   const v1::PlanRequest& request) {
  const ReleaseKey key{request.namespace_(), request.name()};
  if (request.has_revoke_permit()) return MakeRevokePermit(context, caller, key, request.revoke_permit());
  // These two come from an engine's own parts, which may not read Secrets.
  if (request.has_render()) return MakeRenderCheck(context, caller, key, request.render());
  if (request.teardown().from_hook()) {
    BELAY_RETURN_IF_ERROR(RequireOwnAccount(context, caller, key));
    return MakeTeardown(context, caller, key, request.teardown());
  }
  BELAY_RETURN_IF_ERROR(RequireReadable(context, caller, key));
  // A name that cannot be asked about is taken for Helm's.
  if (!context.in_agent() || !context.inventory.Known(key)->HasRecords())
    context.inventory.Refresh(key).IgnoreError();
  const bool tracked = context.inventory.Known(key)->tracking.has_value();
  if (request.action_case() == v1::PlanRequest::ACTION_NOT_SET)
    return InvalidArgument("the request names no action");
  if (request.has_permit()) return MakePermit(context, caller, key, request.permit());
  if (request.has_restore()) return MakeRestore(context, caller, key, request.restore());
  if (request.has_empty_trash()) return MakeEmptyTrash(context, caller, key, request.empty_trash());
  if (tracked && request.has_teardown()) return MakeTeardown(context, caller, key, request.teardown());
  if (tracked) return MakeTrackedAction(context, caller, key, request);
  using enum core::Command;
  const auto checked = [&](core::Command command, std::unique_ptr<Action> action) -> std::unique_ptr<Action> {
    if (caller.automatic) return action;
    return std::make_unique<EngineCheck>(context, caller, key, request, command, std::move(action));
  };
  if (request.has_apply()) return checked(kApply, MakeApply(context, caller, key, request.apply()));
  if (request.has_rollback())
    return checked(kRollback, MakeRollback(context, caller, key, request.rollback()));
  if (request.has_let_go()) return checked(kLetGo, MakeLetGo(context, caller, key, request.let_go()));
  if (request.has_recover()) return std::make_unique<MissingObjectsCheck>(context, caller, key, request);
  return checked(kDelete, MakeTeardown(context, caller, key, request.teardown()));
}

std::unique_ptr<Action> MakeSequel(Context& context, const Caller& caller, const v1::PlanRequest& request,
                                   const json& checkpoint) {
  const ReleaseKey key{request.namespace_(), request.name()};
  if (checkpoint.is_null()) return nullptr;
  if (request.has_teardown()) return MakeTeardown(context, caller, key, request.teardown(), checkpoint);
  if (request.has_restore()) return MakeRestore(context, caller, key, request.restore(), /*sequel=*/true);
  if (request.has_apply() || request.has_rollback()) return MakeHelmSequel(context, caller, key, checkpoint);
  return nullptr;
}

}  // namespace belay::operations
