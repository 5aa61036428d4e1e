// What `belay doctor` says of DeletePermits and ReleasePolicies.
#include "agent/api/permits.h"
#include "agent/base/status.h"
#include "agent/core/policy_scope.h"
#include "agent/operations/teardown/teardown.h"
#include "agent/runtime/policy_status.h"

namespace belay::api {
namespace {

using operations::FindingOf;

// More than this of one policy are left to its status.
constexpr std::size_t kMaxFaultsShown = 10;

void CheckPermits(Context& context, const Caller& caller, const v1::DiagnoseRequest& request,
                  std::vector<v1::Finding>& findings) {
  const auto warn = [&](const std::string& message) {
    findings.push_back(FindingOf("permit", v1::Finding::SEVERITY_WARNING, message));
  };
  v1::ListPermitsRequest scope;
  scope.set_namespace_(request.namespace_());
  const absl::StatusOr<v1::ListPermitsResponse> list = ListPermits(context, caller, scope);
  if (absl::IsPermissionDenied(list.status())) return;
  if (!list.ok()) return warn("cannot look: " + Message(list.status()));
  for (const v1::DeletePermit& permit : list->permits()) {
    if (!request.name().empty() && permit.release().name() != request.name()) continue;
    const auto is = [&](PermitState state) { return permit.state() == ToString(state); };
    const Time expires{Seconds(permit.expire_time().seconds())};
    const std::string name = permit.namespace_() + "/" + permit.name();
    const std::string advice =
        fmt::format("To end it, run: belay permits revoke {} -n {}", permit.name(), permit.namespace_());
    const bool idle = is(PermitState::kNoRelease) || is(PermitState::kOtherInstall);
    if ((idle || is(PermitState::kActive) || is(PermitState::kPending)) && expires - Now() > kLongestPermit) {
      warn(fmt::format("{} runs until {}, which is more than 30 days away. {} {}", name, FormatTime(expires),
                       permit.why(), advice));
    } else if (is(PermitState::kNoRelease)) {
      warn(fmt::format("{}: {} {}", name, permit.why(), advice));
    }
  }
}

void CheckPolicies(Context& context, const Caller& caller, const v1::DiagnoseRequest& request,
                   std::vector<v1::Finding>& findings) {
  const auto add = [&](v1::Finding::Severity severity, const std::string& message) {
    findings.push_back(FindingOf("policy", severity, message));
  };
  absl::Status status = Require(context, caller, {"list", "belay.dev", "releasepolicies"});
  if (absl::IsPermissionDenied(status)) return;
  status.Update(context.inventory.RefreshRules(request.namespace_()));
  const auto policies = context.inventory.policies();
  if (status.ok() && std::ranges::none_of(*policies, &Policy::IsStored)) return;
  status.Update(context.discovery.Refresh());
  if (!status.ok()) return add(v1::Finding::SEVERITY_WARNING, "cannot look: " + Message(status));

  // With no agent only the namespace that was asked about has been read, which says nothing of the others.
  const bool all_read = context.in_agent() || request.namespace_().empty();
  const std::vector<core::Selectable> releases = core::Selectables(*context.inventory.AllKnown());
  for (const Policy& policy : *policies) {
    if (!policy.IsStored()) continue;
    PolicyReport report = runtime::ReportOn(policy, releases, *context.discovery.Get());
    std::erase_if(report.faults, [&](const PolicyFault& fault) {
      return !all_read && fault.reason == PolicyFault::Reason::kNoRelease;
    });
    for (const PolicyFault& fault : report.faults | std::views::take(kMaxFaultsShown)) {
      add(fault.IsMistake() ? v1::Finding::SEVERITY_PROBLEM : v1::Finding::SEVERITY_WARNING,
          fmt::format("{}: {}", policy.name, ToString(fault)));
    }
    if (report.faults.size() > kMaxFaultsShown) {
      add(v1::Finding::SEVERITY_WARNING,
          fmt::format("{0}: {1} more entries match nothing. See: kubectl get releasepolicy {0} -o yaml",
                      policy.name, report.faults.size() - kMaxFaultsShown));
    }
    const bool lowers_all = core::LowersEveryRelease(policy);
    if (lowers_all)
      add(v1::Finding::SEVERITY_WARNING, policy.name + " lowers the protection of every release");
    if (lowers_all || !report.faults.empty()) continue;
    const std::size_t count = report.releases.size();
    if (count == 0 && all_read) {
      add(v1::Finding::SEVERITY_WARNING, policy.name + " matches no release");
    } else {
      add(v1::Finding::SEVERITY_OK, fmt::format("{} matches {} release{}{}", policy.name, count,
                                                count == 1 ? "" : "s", all_read ? "" : " in this namespace"));
    }
  }
}

}  // namespace

std::vector<v1::Finding> DiagnoseRules(Context& context, const Caller& caller,
                                       const v1::DiagnoseRequest& request) {
  std::vector<v1::Finding> findings;
  CheckPermits(context, caller, request, findings);
  CheckPolicies(context, caller, request, findings);
  return findings;
}

}  // namespace belay::api
