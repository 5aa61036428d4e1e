#include "agent/operations/apply/apply.h"

#include <malloc.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/core/revise.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/attempt.h"
#include "agent/operations/apply/fingerprint.h"
#include "agent/operations/apply/preflight.h"
#include "agent/operations/apply/render.h"

namespace belay::operations {
namespace {

constexpr int kDefaultHistoryMax = 10;
constexpr std::size_t kLargeUploadBytes = std::size_t{1} << 20;

class Apply final : public ReleaseAction<v1::ApplySpec> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    if (spec_.history_max() < 0) return InvalidArgument("the history limit cannot be negative");
    BELAY_ASSIGN_OR_RETURN(wait_flags_, WaitFlags(spec_.wait(), spec_.timeout()));
    BELAY_ASSIGN_OR_RETURN(ReleaseSnapshot snapshot, Survey(context_, caller_, key_));
    BELAY_RETURN_IF_ERROR(CheckNamespace());
    BELAY_ASSIGN_OR_RETURN(helm_, HelmProgram::Create(context_.helm));
    BELAY_ASSIGN_OR_RETURN(inputs_, PrepareInputs(context_, *helm_, spec_));
    // Helm has its own copy now, and the request's would stay in memory for the whole operation.
    if (spec_.chart().ByteSizeLong() > kLargeUploadBytes) {
      const_cast<v1::ApplySpec&>(spec_).clear_chart();
      malloc_trim(0);
    }
    plan_.set_summary("apply a chart to " + ToString(key_));
    BELAY_ASSIGN_OR_RETURN(mending_, PlanMending(context_, caller_, snapshot, spec_.writer(), plan_));
    if (!plan_.has_refusal()) BELAY_RETURN_IF_ERROR(PlanRevision(snapshot, mending_ != nullptr, plan_));
    return plan_;
  }

  absl::Status Run(Execution& execution) override {
    // Only once it is mended can Helm try the real upgrade.
    const auto plan_again = [this](const auto& snapshot, v1::Plan& plan) {
      return PlanRevision(snapshot, false, plan);
    };
    if (mending_)
      BELAY_RETURN_IF_ERROR(Mend(context_, caller_, key_, *mending_, execution, plan_, plan_again));
    const Outcome outcome = Converge(context_, caller_, key_, *helm_, Call(), convergence_, execution);
    if (outcome.status.ok() || outcome.revision == 0 || fallback_ == 0 || execution.stop().stop_requested()) {
      return outcome.status;
    }
    execution.Say(fmt::format("revision {} failed: {}", outcome.revision, Message(outcome.status)));
    const absl::Status back = RollBack(execution);
    return {outcome.status.code(),
            Message(outcome.status) + (back.ok() ? fmt::format("; rolled back to revision {}", fallback_)
                                                 : "; not rolled back: " + Message(back))};
  }

 private:
  // Helm would find out only after it had installed the chart's CRDs.
  absl::Status CheckNamespace() const {
    if (spec_.create_namespace()) return absl::OkStatus();
    const auto found = caller_.client.GetMetadata({"", "v1", "namespaces", "", key_.ns});
    if (!absl::IsNotFound(found.status())) return absl::OkStatus();
    return NotFound("there is no namespace {}; --create-namespace creates it", key_.ns);
  }

  absl::StatusOr<Rendering> Render(const Revision* base, bool stuck) {
    return Renderer(context_, caller_, key_, *helm_, spec_, inputs_).Render(base, stuck);
  }

  absl::StatusOr<Rendering> RenderTwice(const Revision* base, bool stuck, v1::Plan& plan) {
    Fingerprint first;
    {
      BELAY_ASSIGN_OR_RETURN(const Rendering rendering, Render(base, stuck));
      BELAY_ASSIGN_OR_RETURN(first, FingerprintOf(rendering.content));
    }
    // A time stamp must differ too.
    if (inputs_.tells_time) Pause(std::chrono::seconds(1));
    BELAY_ASSIGN_OR_RETURN(Rendering rendering, Render(base, stuck));
    BELAY_ASSIGN_OR_RETURN(const Fingerprint second, FingerprintOf(rendering.content));
    Pin(plan, DigestOfCommon(first, second));
    return rendering;
  }

  // The digest covers what goes into the chart, since what comes out may be random. Helm prints the values
  // in one form, however they were given.
  void PinInputs(const Rendering& rendering, v1::Plan& plan) const {
    Pin(plan, inputs_.chart_digest);
    Pin(plan, rendering.assembled ? inputs_.values_digest : Sha256Hex(rendering.content.values));
    Pin(plan, ShapeOf(rendering.content));
    Pin(plan, fmt::format("{} {} {} {} {}", spec_.reuse_values(), spec_.force_conflicts(),
                          spec_.take_ownership(), spec_.create_namespace(), HistoryMax()));
  }

  int HistoryMax() const { return spec_.history_max() == 0 ? kDefaultHistoryMax : spec_.history_max(); }

  absl::Status PlanRevision(const ReleaseSnapshot& snapshot, bool stuck, v1::Plan& plan) {
    const Release& release = *snapshot.release;
    const Revision* base = core::UpgradeBase(release);
    // The plan that follows a mending is compared by its removals, not by its digest.
    const bool pins_lookups = inputs_.looks_up && !spec_.digest_omits_lookups() && &plan == &plan_;
    BELAY_ASSIGN_OR_RETURN(Rendering rendering,
                           pins_lookups ? RenderTwice(base, stuck, plan) : Render(base, stuck));
    PinInputs(rendering, plan);
    Content& next = rendering.content;
    if (rendering.assembled) {
      plan.add_warnings(
          "The chart uses kinds that its crds/ folder defines, so it was rendered without the cluster's "
          "checks.");
    }
    // Helm 4 installs with server-side apply, but upgrades in the way of the newest revision.
    if (stuck && base != nullptr && next.server_side) {
      BELAY_ASSIGN_OR_RETURN(const Content newest, ReadContent(context_, *release.Newest()));
      next.server_side = newest.server_side;
    }
    ConcealSecrets(next.objects, helm_->redactor());
    for (const std::string& warning : inputs_.warnings) plan.add_warnings(warning);

    if (base != nullptr) WarnOfUpgrade(release, *base, next, plan);
    BELAY_ASSIGN_OR_RETURN(convergence_, Preflight(context_, caller_, snapshot, base, next,
                                                   {spec_.force_conflicts(), spec_.take_ownership()}, plan));

    const std::string chart = ChartOf(next.record);
    if (base == nullptr) {
      RefuseResetOfAdopted(release, plan);
      plan.set_summary(fmt::format("install {} as {}", chart, key_));
      AddSteps(convergence_, "install " + chart, DescribeHooks(next.record, "install"), plan);
    } else {
      plan.set_summary(fmt::format("upgrade {} from {} to {}", key_, ChartOf(base->record), chart));
      AddSteps(convergence_, "upgrade to " + chart, DescribeHooks(next.record, "upgrade"), plan);
      if (!plan.has_refusal()) PlanFallback(release, next.record, plan);
    }
    return absl::OkStatus();
  }

  // For an install Helm ignores the flags that reuse values, and would give running objects the chart's
  // defaults.
  void RefuseResetOfAdopted(const Release& release, v1::Plan& plan) const {
    if (!(spec_.reuse_values() || spec_.reset_then_reuse_values()) || spec_.take_ownership() ||
        convergence_.existing.empty())
      return;
    const std::string source = release.revisions.empty() ? "OLD -n NAMESPACE" : key_.name + " -n " + key_.ns;
    Refuse(
        plan,
        Refusal(v1::REASON_DATA_AT_RISK,
                "there are no values to reuse, since this is an install, and it would adopt {}. To print "
                "those of the release that had them, run: belay get values {} -o yaml. Give them with "
                "-f in place of the flag that reuses values",
                NameSome(std::vector(convergence_.existing.begin(), convergence_.existing.end())), source));
  }

  void WarnOfUpgrade(const Release& release, const Revision& base, const Content& next,
                     v1::Plan& plan) const {
    if (inputs_.upgrade_flags.empty() && next.values != "{}") {
      plan.add_warnings(fmt::format("No values were given, so those of revision {} stay, as with Helm.",
                                    base.record.revision));
    }
    if (release.LastGood() == nullptr && !DescribeHooks(next.record, "install").empty()) {
      plan.add_warnings(
          "No revision was seen deployed. Helm upgrades the release in place, so its install hooks do not "
          "run.");
    }
  }

  void PlanFallback(const Release& release, const Record& next, v1::Plan& plan) {
    fallback_ = 0;
    const Revision* good = release.LastGood();
    if (!spec_.rollback_on_failure() || good == nullptr ||
        good->record.install != release.Newest()->record.install) {
      return;
    }
    if (!convergence_.taken.empty()) {
      plan.add_warnings(fmt::format("A failure will not be rolled back, since that would delete {}.",
                                    NameSome(convergence_.taken)));
      return;
    }
    fallback_ = good->record.revision;
    const std::string from = core::SoftwareVersion(good->record);
    const std::string to = core::SoftwareVersion(next);
    if (from == to || spec_.allow_app_version_change()) {
      AddStep(plan, fmt::format("if that fails, roll back to revision {}", fallback_));
    } else {
      plan.add_warnings(
          fmt::format("A failure will not be rolled back: going from app version {} to {} needs "
                      "--allow-app-version-change.",
                      to, from));
    }
  }

  HelmCall Call() const {
    HelmCall call{.verb = {"upgrade"}, .flags = inputs_.flags, .operands = {key_.name, inputs_.chart}};
    Append(call.flags, wait_flags_);
    Append(call.flags, {"--install", fmt::format("--history-max={}", HistoryMax())});
    Append(call.flags, inputs_.upgrade_flags);
    if (spec_.create_namespace()) call.flags.emplace_back("--create-namespace");
    return call;
  }

  absl::Status RollBack(Execution& execution) {
    v1::RollbackSpec spec;
    spec.set_revision(fallback_);
    spec.set_allow_app_version_change(spec_.allow_app_version_change());
    spec.set_force_conflicts(spec_.force_conflicts());
    spec.set_wait(spec_.wait());
    *spec.mutable_timeout() = spec_.timeout();
    const auto rollback = MakeRollback(context_, caller_, key_, spec);
    BELAY_ASSIGN_OR_RETURN(const v1::Plan plan, rollback->Plan());
    return plan.has_refusal() ? ToStatus(plan.refusal()) : rollback->Run(execution);
  }

  std::vector<std::string> wait_flags_;
  std::optional<HelmProgram> helm_;
  Inputs inputs_;
  Convergence convergence_;
  std::unique_ptr<Action> mending_;
  int fallback_ = 0;  // The revision to go back to after a failure, or 0.
  v1::Plan plan_;
};

}  // namespace

std::unique_ptr<Action> MakeApply(Context& context, const Caller& caller, ReleaseKey key,
                                  const v1::ApplySpec& spec) {
  return std::make_unique<Apply>(context, caller, std::move(key), spec);
}

}  // namespace belay::operations
