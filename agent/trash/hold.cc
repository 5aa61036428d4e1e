#include "agent/trash/hold.h"

#include "agent/admission/manifests.h"
#include "agent/base/status.h"
#include "agent/helm/manifest.h"
#include "agent/trash/volume_marks.h"

namespace belay::trash {
namespace {

constexpr std::string_view kHoldYaml =
#include "hold.inc"
    ;

}  // namespace

absl::StatusOr<HoldScope> ReadHold(const kube::Client& client) {
  const absl::StatusOr<json> policy = client.Get(kHoldPolicy);
  if (absl::IsNotFound(policy.status())) return HoldScope::kNone;
  BELAY_RETURN_IF_ERROR(policy.status());
  const bool excludes =
      Text(*policy, "/spec/matchConstraints/objectSelector/matchExpressions/0/operator") == "NotIn";
  return excludes ? HoldScope::kUnjudged : HoldScope::kMarked;
}

absl::Status WriteHold(const kube::Client& client, HoldScope scope) {
  if (scope == HoldScope::kNone) {
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(client.Delete(kHoldBinding)));
    return IgnoreNotFound(client.Delete(kHoldPolicy));
  }
  const bool unjudged = scope == HoldScope::kUnjudged;
  using enum TrashLabel;
  const json selector = {{"key", kTrashLabel},
                         {"operator", unjudged ? "NotIn" : "In"},
                         {"values", json::array({LabelValue(unjudged ? kExempt : kMarked),
                                                 LabelValue(unjudged ? kFreed : kTrashed)})}};
  json policy = admission::Skeleton(kHoldPolicy, "ValidatingAdmissionPolicy");
  policy["spec"] = helm::DocumentToJson(kHoldYaml).value().at(0).at("spec");
  policy["spec"]["matchConstraints"]["objectSelector"]["matchExpressions"] = json::array({selector});
  BELAY_RETURN_IF_ERROR(client.Apply(kHoldPolicy, policy).status());
  json binding = admission::Skeleton(kHoldBinding, "ValidatingAdmissionPolicyBinding");
  binding["spec"] = {{"policyName", kHoldPolicy.name}, {"validationActions", json::array({"Deny"})}};
  return client.Apply(kHoldBinding, binding).status();
}

absl::StatusOr<bool> ProbeHold(const kube::Client& client) {
  const kube::Target target = admission::kProbeTarget.Named("belay-trash-probe");
  json probe = admission::Skeleton(target, "ConfigMap");
  probe["metadata"]["labels"][kTrashLabel] = LabelValue(TrashLabel::kMarked);
  const absl::Status answer = client.Create(target.Named(""), probe, {.dry_run = true}).status();
  if (answer.message().find("belay trash probe") != std::string_view::npos) return true;
  BELAY_RETURN_IF_ERROR(answer);
  return false;
}

}  // namespace belay::trash
