// The answer to `belay coverage`.
#include "agent/core/coverage.h"

#include "agent/admission/manifests.h"
#include "agent/admission/setup.h"
#include "agent/api/reads.h"
#include "agent/base/status.h"
#include "agent/trash/controller.h"
#include "agent/trash/volume_marks.h"

namespace belay::api {
namespace {

std::string InWords(core::Cover cover, bool in_agent) {
  using enum core::Cover;
  if (cover == kNotEnforcing)
    return in_agent ? "the guard is not enforcing"
                    : "no agent answers, and the admission policy is not seen to guard it";
  static const std::map<core::Cover, std::string> kTexts = {
      {kManifest, "a manifest of the release lists it, or it bears the release's marks"},
      {kHook, "it is one of the release's hooks"},
      {kMadeByHook, "a hook of the release made it"},
      {kClaimTemplate, "a StatefulSet of the release made it"},
      {kScaledAway, "its replica was scaled away"},
      {kOperator, "an operator may replace it; the resource that owns it is guarded"},
      {kEphemeral, "it goes with its Pod"},
      {kPolicy, "the release is not Protected, by a ReleasePolicy or its namespace"},
      {kPermitted, "someone has permitted its deletion"},
      {kNoRelease, "no release has it"}};
  return kTexts.at(cover);
}

// Empty unless the caller can see that the admission policy is in force.
std::optional<core::PolicyParameter> ParameterInForce(const kube::Client& client) {
  const absl::StatusOr<json> secret = client.GetMetadata(admission::kParameterTarget);
  if (!secret.ok() || !admission::ProbePolicy(client).value_or(std::nullopt)) return std::nullopt;
  return TextMap(*secret, "/metadata/annotations");
}

// Goes by the volumes' labels and a probe of the hold, and not by what the agent means to do.
class TrashCoverage {
 public:
  explicit TrashCoverage(const Context& context)
      : controller_(context.trash != nullptr && context.trash->enabled() ? context.trash : nullptr) {
    if (controller_ != nullptr) {
      hold_ = controller_->InForce();
      return;
    }
    const absl::StatusOr<bool> refused = trash::ProbeHold(context.client);
    const auto labelled = refused.value_or(false)
                              ? trash::ListLabelled(context.client)
                              : FailedPrecondition("the trash is not seen to be in force");
    hold_ = labelled.status();
    for (const Volume& volume : labelled.value_or(std::vector<Volume>()))
      labelled_[volume.name] = std::make_shared<const Volume>(volume);
  }

  void Describe(const core::ClaimCoverage& row, v1::ClaimCoverage& claim) {
    const std::shared_ptr<const Volume> volume =
        controller_ != nullptr ? controller_->volumes()->Find(row.claim.volume) : labelled_[row.claim.volume];
    if (hold_.ok() && volume && volume->label == TrashLabel::kMarked) {
      claim.set_trash(true);
      return claim.mutable_keep_for()->set_seconds(volume->mark.retention.count());
    }
    claim.set_why_no_trash(!row.release               ? "no release has it"
                           : !row.mark                ? "the trash is off for its release"
                           : !hold_.ok()              ? Message(hold_)
                           : row.claim.volume.empty() ? "it has no volume yet"
                                                      : "its volume is not marked yet");
  }

 private:
  const trash::Controller* const controller_;
  absl::Status hold_;
  std::map<std::string, std::shared_ptr<const Volume>> labelled_;
};

}  // namespace

absl::StatusOr<v1::GetCoverageResponse> GetCoverage(Context& context, const Caller& caller,
                                                    const v1::GetCoverageRequest& request) {
  const std::string& ns = request.namespace_();
  Visibility visibility(context, caller);
  BELAY_RETURN_IF_ERROR(visibility.Open(ns));
  std::optional<core::PolicyParameter> parameter;
  if (!context.in_agent()) {
    BELAY_RETURN_IF_ERROR(Require(context, caller, {"list", "", "persistentvolumeclaims", ns}));
    BELAY_RETURN_IF_ERROR(context.inventory.RefreshNamespace(ns));
    BELAY_RETURN_IF_ERROR(RefreshLedgers(context, ns));
    parameter = ParameterInForce(context.client);
  }
  const std::shared_ptr<const LiveData> live = context.inventory.live_data();
  if (!live->scope)
    return operations::Refusal(v1::REASON_FORBIDDEN, "{} may not list StatefulSets", caller.name);

  TrashCoverage in_trash(context);
  v1::GetCoverageResponse response;
  absl::Status status;
  const auto add = [&](const core::ClaimCoverage& row) {
    const absl::StatusOr<bool> allowed = status.ok() ? visibility.Allows(row.object.ref.ns) : status;
    status.Update(allowed.status());
    if (!allowed.value_or(false)) return;
    core::Cover cover = row.cover;
    if (!context.in_agent() && IsGuarded(cover) &&
        !(parameter && core::PolicyMayRefuse(*parameter, row.object, "")))
      cover = core::Cover::kNotEnforcing;
    v1::ClaimCoverage& claim = *response.add_claims();
    claim.set_namespace_(row.object.ref.ns);
    claim.set_name(row.object.ref.name);
    claim.set_size(row.claim.size);
    claim.set_volume(row.claim.volume);
    if (row.release) {
      claim.mutable_release()->set_namespace_(row.release->ns);
      claim.mutable_release()->set_name(row.release->name);
    }
    in_trash.Describe(row, claim);
    claim.set_guarded(IsGuarded(cover));
    claim.set_reason(std::string(ToString(cover)));
    claim.set_why(InWords(cover, context.in_agent()) +
                  (row.deleted_when_scaled ? "; scaling down deletes it (whenScaled: Delete)" : ""));
  };
  core::CoverClaims(context.inventory.All(), *live, context.inventory.enforcing(), add);
  BELAY_RETURN_IF_ERROR(status);
  BELAY_ASSIGN_OR_RETURN(const std::vector<v1::Unguarded> unguarded, FindUnguarded(context, caller, ns));
  response.mutable_unguarded()->Add(unguarded.begin(), unguarded.end());
  return response;
}

}  // namespace belay::api
