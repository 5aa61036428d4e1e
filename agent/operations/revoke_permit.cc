#include "agent/operations/revoke_permit.h"

#include "agent/admission/parameter.h"
#include "agent/base/status.h"
#include "agent/core/admission_policy.h"
#include "agent/core/consent.h"
#include "agent/core/permits.h"
#include "agent/kube/watch.h"

namespace belay::operations {
namespace {

constexpr Seconds kTimeForAgentToRevoke{30};

class RevokeAction final : public ReleaseAction<v1::RevokePermitSpec> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    const absl::StatusOr<json> stored = caller_.client.Get(runtime::Permits(key_.ns).Named(key_.name));
    if (absl::IsNotFound(stored.status()))
      return NotFound("there is no permit {} in the namespace {}. See: belay permits -A", key_.name, key_.ns);
    BELAY_RETURN_IF_ERROR(stored.status());
    permit_ = runtime::ToPermit(*stored);
    const ReleaseKey& release = permit_.release;
    // Beside an agent, the caller needs no right to read the release.
    if (!context_.beside_agent) {
      BELAY_RETURN_IF_ERROR(context_.inventory.RefreshRules(key_.ns));
      BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(release));
    }
    const ReleaseSnapshot snapshot = context_.inventory.Get(release);
    const Permit* known = FindBy(snapshot.permits, &Permit::uid, permit_.uid);
    const Permit& permit = known == nullptr ? permit_ : *known;

    v1::Plan plan;
    plan.set_summary(fmt::format("revoke permit {} of {}", permit.name, release));
    Pin(plan, permit.uid);
    const bool calls_off = core::HasOpenRemoval(permit, *snapshot.release);
    // Only an agent knows that a permit which has ended is out of the admission policy's parameter.
    const bool over = permit.revoked ? permit.shown == PermitState::kRevoked
                                     : permit.spent || snapshot.now >= permit.expires;
    if (context_.in_agent() && over && !calls_off) {
      plan.add_warnings(Explain(permit, core::StateOf(permit, snapshot)));
      if (permit.spent && !permit.revoked && core::RemovalHolds(snapshot))
        plan.add_warnings("That removal cannot be called off any more, and still covers what it left.");
      return plan;
    }
    AddStep(plan, "mark the DeletePermit as revoked",
            "it then allows nothing, even if a chart or Git creates it again");
    if (calls_off) {
      AddStep(plan, "call off the uninstall that began under it",
              "what that has deleted stays deleted, and the rest is guarded again");
    }
    if (IsAlone())
      AddStep(plan, "have the admission policy guard the release again", "no agent is there to do it");
    if (IsAlone() && !Require(context_, caller_, {"list", "belay.dev", "releasepolicies"}).ok()) {
      plan.add_warnings(
          "You may not list ReleasePolicies, so what only a policy guards stays unguarded until the agent is "
          "back.");
    }
    for (const Permit& other : snapshot.permits) {
      if (other.uid != permit.uid && other.digest != permit.digest && core::IsValid(other, snapshot)) {
        plan.add_warnings(fmt::format(
            "Permit {0} still covers {1}. To end it too, run: belay permits revoke {0} -n {2}", other.name,
            other.objects.empty() ? "the release" : "some of its objects", other.ns()));
      }
    }
    if (context_.in_agent() && snapshot.release->IsInstalled() && snapshot.release->level == Level::kObserved)
      plan.add_warnings("The release is Observed, so its uninstall needs no permit.");
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    if (!permit_.revoked) {
      const json annotations = {{runtime::kRevoked, spec_.reason()}, {runtime::kRevokedBy, caller_.name}};
      BELAY_RETURN_IF_ERROR(
          caller_.client
              .MergePatch(runtime::TargetOf(permit_),
                          {{"metadata", {{"uid", permit_.uid}, {"annotations", annotations}}}})
              .status());
    }
    BELAY_RETURN_IF_ERROR(
        WithContext(IsAlone() ? GuardWithoutAgent() : AwaitGuard(execution.stop()),
                    "the permit is marked as revoked, but the admission policy may still honour "
                    "it; run the command again"));
    execution.SetResult(fmt::format("permit {} is revoked", permit_.name));
    return absl::OkStatus();
  }

 private:
  bool IsAlone() const { return !context_.in_agent() && !context_.beside_agent; }

  absl::Status AwaitGuard(const std::stop_token& stop) {
    if (context_.beside_agent) {
      return kube::WaitFor(caller_.client, runtime::TargetOf(permit_), Clock::now() + kTimeForAgentToRevoke,
                           stop, [](const json* stored) {
                             return stored == nullptr ||
                                    runtime::ToPermit(*stored).shown == PermitState::kRevoked;
                           });
    }
    BELAY_RETURN_IF_ERROR(context_.inventory.RefreshRules(permit_.ns()));
    absl::Status status = context_.inventory.SettlePermits(permit_.release);
    status.Update(context_.settle_guard());
    return status;
  }

  // A permit took the release's entries out of the parameter, so they are planned anew, as an agent would.
  absl::Status GuardWithoutAgent() {
    const ReleaseKey& key = permit_.release;
    runtime::Inventory& inventory = context_.inventory;
    BELAY_RETURN_IF_ERROR(inventory.RefreshRules(permit_.ns()));
    BELAY_RETURN_IF_ERROR(inventory.RefreshRules(key.ns));
    inventory.engines().Load();
    BELAY_RETURN_IF_ERROR(inventory.Refresh(key));
    BELAY_RETURN_IF_ERROR(RefreshLedgers(context_, key.ns));
    BELAY_RETURN_IF_ERROR(CheckObjects(context_, key));
    ReleaseSnapshot snapshot = inventory.Get(key);
    // Only the agent's journal can tell whether a permit that it has not acknowledged repeats an earlier one.
    std::erase_if(snapshot.permits, [&](const Permit& other) {
      return other.uid == permit_.uid || (!other.journaled && !other.by_command) ||
             other.shown == PermitState::kExpired;
    });
    const admission::ReleaseEntries before = admission::ReadEntries(caller_.client, key);
    for (const core::PolicyEntry& entry : before.entries) {
      if (entry.rule == core::PolicyRule::kRefused) snapshot.refused_users.insert(entry.subject);
    }
    // Whether belay guards itself is the agent's setting. That someone wanted a permit suggests that it does.
    if (key.ns == kSystemNamespace && !before.empty()) {
      Release guarded = *snapshot.release;
      guarded.level = Level::kProtected;
      snapshot.release = std::make_shared<const Release>(std::move(guarded));
      snapshot.settings.level = Level::kProtected;
    }
    core::GuardPlanner planner;
    const core::GuardPlan& plan =
        planner.Plan({&snapshot, 1}, inventory.live_data(), context_.discovery.Get(), Now());
    return admission::RestoreEntries(caller_.client, key, {.entries = core::Decode(*plan.parameter)[key]});
  }

  Permit permit_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Action>> MakeRevokePermit(Context& context, const Caller& caller,
                                                         ReleaseKey key, const v1::RevokePermitSpec& spec) {
  const bool plain =
      !key.name.empty() && key.name.size() <= 253 &&
      key.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string::npos;
  if (!plain || !runtime::IsReleaseName(key.ns))
    return InvalidArgument("{} is not the namespace and name of a DeletePermit",
                           DumpJson(ToString(key).substr(0, 100)));
  if (spec.reason().size() > kMaxPermitReason) return InvalidArgument("a reason has at most 1,024 bytes");
  BELAY_RETURN_IF_ERROR(Require(context, caller, {"patch", "belay.dev", "deletepermits", key.ns, key.name}));
  return std::make_unique<RevokeAction>(context, caller, std::move(key), spec);
}

}  // namespace belay::operations
