// The answer to `belay coverage`.
#include "agent/core/coverage.h"

#include "agent/admission/manifests.h"
#include "agent/admission/setup.h"
#include "agent/api/reads.h"
#include "agent/base/status.h"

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
    claim.set_guarded(IsGuarded(cover));
    claim.set_reason(std::string(ToString(cover)));
    claim.set_why(InWords(cover, context.in_agent()) +
                  (row.deleted_when_scaled ? "; scaling down deletes it (whenScaled: Delete)" : ""));
  };
  core::CoverClaims(context.inventory.All(), *live, context.inventory.enforcing(), add);
  BELAY_RETURN_IF_ERROR(status);
  return response;
}

}  // namespace belay::api
