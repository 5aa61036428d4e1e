#include "agent/operations/action.h"

#include <absl/strings/cord.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"

namespace belay::operations {
namespace {

constexpr const char* kReasonPayload = "belay.dev/reason";

}  // namespace

absl::Status Refusal(v1::Reason reason, const std::string& message) {
  v1::Failure failure;
  failure.set_code(static_cast<int>(reason == v1::REASON_FORBIDDEN ? absl::StatusCode::kPermissionDenied
                                                                   : absl::StatusCode::kFailedPrecondition));
  failure.set_reason(reason);
  failure.set_message(message);
  return ToStatus(failure);
}

v1::Reason ReasonOf(const absl::Status& status) {
  v1::Reason reason = absl::IsPermissionDenied(status) ? v1::REASON_FORBIDDEN : v1::REASON_UNSPECIFIED;
  if (const auto name = status.GetPayload(kReasonPayload)) v1::Reason_Parse(std::string(*name), &reason);
  return reason;
}

v1::Failure ToFailure(const absl::Status& status) {
  v1::Failure failure;
  failure.set_code(status.raw_code());
  failure.set_reason(ReasonOf(status));
  failure.set_message(Message(status));
  return failure;
}

absl::Status ToStatus(const v1::Failure& failure) {
  absl::Status status(static_cast<absl::StatusCode>(failure.code()), failure.message());
  status.SetPayload(kReasonPayload, absl::Cord(v1::Reason_Name(failure.reason())));
  return status;
}

void AddStep(v1::Plan& plan, std::string what, std::string why) {
  v1::Step& step = *plan.add_steps();
  step.set_what(std::move(what));
  step.set_why(std::move(why));
}

void Pin(v1::Plan& plan, const std::string& identity) { *plan.mutable_digest() += identity + "\n"; }

std::string DigestOf(const v1::Plan& plan) {
  std::string text = plan.digest() + plan.summary() + "\n";
  for (const v1::Step& step : plan.steps()) text += step.what() + "\n";
  for (const v1::ObjectChange& change : plan.changes()) {
    // Charts also put random values in names, which is harmless for an object that is being added.
    if (change.kind() == v1::ObjectChange::KIND_REMOVED) text += ToString(FromProto(change.object())) + "\n";
  }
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
