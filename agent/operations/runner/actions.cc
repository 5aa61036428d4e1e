#include "agent/operations/runner/actions.h"

#include "agent/base/status.h"
#include "agent/operations/apply/apply.h"
#include "agent/operations/permit.h"
#include "agent/operations/recover.h"
#include "agent/operations/teardown/teardown.h"

namespace belay::operations {

std::string_view KindOf(const v1::PlanRequest& request) {
  switch (request.action_case()) {
    case v1::PlanRequest::kApply:
      return "apply";
    case v1::PlanRequest::kRollback:
      return "rollback";
    case v1::PlanRequest::kRecover:
      return "recover";
    case v1::PlanRequest::kPermit:
      return "permit";
    case v1::PlanRequest::kLetGo:
      return "let-go";
    case v1::PlanRequest::kTeardown:
      return "delete";
    case v1::PlanRequest::ACTION_NOT_SET:
      break;
  }
  return "";
}

absl::StatusOr<std::unique_ptr<Action>> MakeAction(Context& context, const Caller& caller,
                                                   const v1::PlanRequest& request) {
  const ReleaseKey key{request.namespace_(), request.name()};
  BELAY_RETURN_IF_ERROR(RequireReadable(context, caller, key));
  switch (request.action_case()) {
    case v1::PlanRequest::kApply:
      return MakeApply(context, caller, key, request.apply());
    case v1::PlanRequest::kRollback:
      return MakeRollback(context, caller, key, request.rollback());
    case v1::PlanRequest::kRecover:
      return MakeRecover(context, caller, key, request.recover().writer());
    case v1::PlanRequest::kPermit:
      return MakePermit(context, caller, key, request.permit());
    case v1::PlanRequest::kLetGo:
      return MakeLetGo(context, caller, key, request.let_go());
    case v1::PlanRequest::kTeardown:
      return MakeDelete(context, caller, key, request.teardown());
    case v1::PlanRequest::ACTION_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError("the request names no action");
}

v1::PlanRequest WithoutPayload(const v1::PlanRequest& request) {
  if (!request.has_apply()) return request;
  v1::PlanRequest bare;
  bare.set_namespace_(request.namespace_());
  bare.set_name(request.name());
  bare.mutable_apply();
  return bare;
}

std::unique_ptr<Action> MakeSequel(Context& context, const Caller& caller, const v1::PlanRequest& request,
                                   const nlohmann::json& checkpoint) {
  const ReleaseKey key{request.namespace_(), request.name()};
  if (checkpoint.is_null()) return nullptr;
  if (request.has_teardown()) return MakeDelete(context, caller, key, request.teardown(), checkpoint);
  if (request.has_apply() || request.has_rollback()) return MakeHelmSequel(context, caller, key, checkpoint);
  return nullptr;
}

}  // namespace belay::operations
