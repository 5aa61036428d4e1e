#include "agent/operations/action.h"

#include <absl/strings/cord.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"

namespace belay::operations {
namespace {

constexpr const char* kReasonPayload = "belay.dev/reason";

}  // namespace

absl::Status WithReason(absl::Status status, v1::Reason reason) {
  status.SetPayload(kReasonPayload, absl::Cord(v1::Reason_Name(reason)));
  return status;
}

absl::Status Refusal(v1::Reason reason, const std::string& message) {
  return WithReason(reason == v1::REASON_FORBIDDEN ? absl::PermissionDeniedError(message)
                                                   : absl::FailedPreconditionError(message),
                    reason);
}

v1::Reason ReasonOf(const absl::Status& status) {
  v1::Reason reason = absl::IsPermissionDenied(status) ? v1::REASON_FORBIDDEN : v1::REASON_UNSPECIFIED;
  if (const auto name = status.GetPayload(kReasonPayload)) v1::Reason_Parse(std::string(*name), &reason);
  return reason;
}

bool IsRefusal(const absl::Status& status) {
  return ReasonOf(status) != v1::REASON_UNSPECIFIED && ReasonOf(status) != v1::REASON_INTERRUPTED;
}

v1::Failure ToFailure(const absl::Status& status) {
  v1::Failure failure;
  failure.set_code(status.raw_code());
  failure.set_reason(ReasonOf(status));
  failure.set_message(Message(status));
  return failure;
}

absl::Status ToStatus(const v1::Failure& failure) {
  return WithReason({static_cast<absl::StatusCode>(failure.code()), failure.message()}, failure.reason());
}

void AddStep(v1::Plan& plan, std::string what, std::string why) {
  v1::Step& step = *plan.add_steps();
  step.set_what(std::move(what));
  step.set_why(std::move(why));
}

void AddChange(v1::Plan& plan, const ObjectRef& ref, v1::ObjectChange::Kind kind, bool data,
               std::string why) {
  v1::ObjectChange& change = *plan.add_changes();
  *change.mutable_object() = ToProto(ref);
  change.set_kind(kind);
  change.set_data(data);
  change.set_why(std::move(why));
}

v1::Plan& Refuse(v1::Plan& plan, const absl::Status& refusal) {
  if (!plan.has_refusal()) *plan.mutable_refusal() = ToFailure(refusal);
  plan.clear_steps();
  return plan;
}

v1::Plan LeaveToEngine(const ReleaseKey& key, const std::string& why) {
  v1::Plan plan;
  plan.set_summary("leave " + ToString(key) + " to its engine");
  return Refuse(plan, Refusal(v1::REASON_ENGINE_DISAGREES, why));
}

std::vector<ObjectRef> Removed(const v1::Plan& plan) {
  std::vector<ObjectRef> refs;
  for (const v1::ObjectChange& change : plan.changes()) {
    if (change.kind() == v1::ObjectChange::KIND_REMOVED) refs.push_back(FromProto(change.object()));
  }
  return refs;
}

void Pin(v1::Plan& plan, const std::string& identity) { *plan.mutable_digest() += identity + "\n"; }

std::string DigestOf(const v1::Plan& plan) {
  std::string text = plan.digest() + plan.summary() + "\n";
  for (const v1::Step& step : plan.steps()) text += step.what() + "\n";
  // Charts also put random values in names, which is harmless for an object that is being added.
  for (const ObjectRef& ref : Removed(plan)) text += ToString(ref) + "\n";
  return Sha256Hex(text);
}

v1::ObjectRef ToProto(const ObjectRef& ref) {
  v1::ObjectRef message;
  message.set_group(ref.group);
  message.set_kind(ref.kind);
  message.set_namespace_(ref.ns);
  message.set_name(ref.name);
  return message;
}

ObjectRef FromProto(const v1::ObjectRef& ref) {
  return {ref.group(), ref.kind(), ref.namespace_(), ref.name()};
}

google::protobuf::Timestamp ToProto(Time time) {
  google::protobuf::Timestamp message;
  message.set_seconds(time.time_since_epoch().count());
  return message;
}

}  // namespace belay::operations
