// Rolls a Helm release back, even to a revision that only the journal still has.

#include "agent/base/status.h"
#include "agent/core/recover.h"
#include "agent/core/restore.h"
#include "agent/core/revise.h"
#include "agent/helm/record.h"
#include "agent/operations/apply/apply.h"
#include "agent/operations/apply/attempt.h"
#include "agent/operations/apply/preflight.h"

namespace belay::operations {
namespace {

class Rollback final : public ReleaseAction<v1::RollbackSpec> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    if (spec_.revision() < 0) return InvalidArgument("a revision cannot be negative");
    BELAY_ASSIGN_OR_RETURN(wait_flags_, WaitFlags(spec_.wait(), spec_.timeout()));
    BELAY_ASSIGN_OR_RETURN(ReleaseSnapshot snapshot, Survey(context_, caller_, key_));
    if (snapshot.release->revisions.empty())
      return NotFound("there is no release {} in namespace {}", key_.name, key_.ns);
    plan_.set_summary("roll back " + ToString(key_));

    const Release& release = *snapshot.release;
    const Revision* newest = release.Newest() != nullptr ? release.Newest() : release.LastGood();
    // Its record is another install's, whose Secrets the present volumes do not go by.
    if (release.trash.restore && release.Status() != HelmStatus::kDeployed) {
      return Refuse(plan_, Refusal(v1::REASON_RELEASE_STUCK, "a restore has not finished. {}",
                                   core::AdviceOnUnfinishedRestore(release)));
    }
    std::vector<ObjectRef> missing;
    if (spec_.revision() == 0 && newest != nullptr) {
      missing = FindMissing(context_, caller_, newest->record.contents.objects);
    }
    const core::RollbackTarget target = core::ChooseRollback(release, spec_.revision(), missing);
    if (target.revision == nullptr)
      return Refuse(plan_, Refusal(v1::REASON_NO_GOOD_REVISION, target.refusal));
    BELAY_ASSIGN_OR_RETURN(
        const Budget::Share memory,
        TakeWorkingMemory(WorkingBytes(context_, target.revision) + WorkingBytes(context_, newest)));
    BELAY_ASSIGN_OR_RETURN(target_, ReadContent(context_, *target.revision));
    Pin(plan_, fmt::format("{} {}", target_.record.digest, spec_.force_conflicts()));
    if (!target_.record.target_ns.empty()) {
      return Refuse(plan_, Refusal(v1::REASON_ENGINE_DISAGREES,
                                   "the objects of revision {} are in namespace {}, apart from its record, "
                                   "which the helm program cannot do",
                                   number(), target_.record.target_ns));
    }
    target_.record.status = HelmStatus::kPendingRollback;
    plan_.set_summary(
        fmt::format("roll back {} to revision {} ({})", key_, number(), ChartOf(target_.record)));
    BELAY_RETURN_IF_ERROR(CheckApis());
    BELAY_ASSIGN_OR_RETURN(helm_, HelmProgram::Create(context_.helm));
    // Helm 4 rolls back in the way that the target was applied. Helm 3 knows only one.
    if (target_.server_side) {
      BELAY_ASSIGN_OR_RETURN(target_.server_side, helm_->HasServerSideApply());
    }

    BELAY_ASSIGN_OR_RETURN(mending_, PlanMending(context_, caller_, snapshot, spec_.writer(), plan_));
    if (!plan_.has_refusal()) BELAY_RETURN_IF_ERROR(PlanRevision(snapshot, plan_));
    return plan_;
  }

  absl::Status Run(Execution& execution) override {
    const auto plan_again = std::bind_front(&Rollback::PlanRevision, this);
    if (mending_)
      BELAY_RETURN_IF_ERROR(Mend(context_, caller_, key_, *mending_, execution, plan_, plan_again));
    ConcealSecrets(target_.objects, helm_->redactor());
    if (restored_) {
      execution.Say("writing the record " + restored_->name);
      const kube::Target record = runtime::RecordTarget(key_, number());
      const json body = helm::ToJson(*restored_);
      BELAY_RETURN_IF_ERROR(
          (restored_->uid.empty() ? caller_.client.Create(record, body) : caller_.client.Update(record, body))
              .status());
    }
    HelmCall call{
        .verb = {"rollback"}, .flags = wait_flags_, .operands = {key_.name, std::to_string(number())}};
    // The limit that the release's upgrades use is recorded nowhere, so pruning is left to the next one.
    call.flags.emplace_back("--history-max=0");
    return Converge(context_, caller_, key_, *helm_, call, convergence_, execution, number()).status;
  }

 private:
  int number() const { return target_.record.revision; }

  // Helm would find out only after it had locked the release.
  absl::Status CheckApis() const {
    const auto removed = core::FindRemovedApis(target_.record.contents.objects, *context_.discovery.Get());
    if (removed.changes.empty()) return absl::OkStatus();
    const ApiChange& first = removed.changes.front();
    return FailedPrecondition("revision {} has {} as {}, which the cluster does not serve", number(),
                              first.ref, first.from);
  }

  absl::Status PlanRevision(ReleaseSnapshot snapshot, v1::Plan& plan) {
    restored_.reset();
    Release release = *snapshot.release;
    const Revision* found = release.Find(number());
    if (found == nullptr) return Aborted("revision {} has left the journal", number());
    const Revision target = *found;
    const std::string left = core::VersionLeftBehind(release, target);
    BELAY_RETURN_IF_ERROR(PlanRestore(release, target, plan));
    Record& restored = release.revisions[found - release.revisions.data()].record;
    restored.contents = target_.record.contents;
    restored.digest = target_.record.digest;
    const Revision base = release.Newest() != nullptr ? *release.Newest() : *found;
    snapshot.release = std::make_shared<const Release>(std::move(release));
    BELAY_ASSIGN_OR_RETURN(convergence_, Preflight(context_, caller_, snapshot, &base, target_,
                                                   {.fields = spec_.force_conflicts()}, plan));
    AddSteps(convergence_, fmt::format("deploy revision {} again", number()),
             DescribeHooks(target_.record, "rollback"), plan);
    // Nobody has asked for more than the missing objects.
    const auto* drifted =
        FindIf(plan.changes(), [](const v1::ObjectChange& each) { return each.drift_size() > 0; });
    if (caller_.automatic && base.record.revision == number() && drifted != nullptr) {
      Refuse(plan, Refusal(v1::REASON_DATA_AT_RISK, "it would also undo a change to {} of {}",
                           drifted->drift(0).path(), FromProto(drifted->object())));
    }

    if (left.empty()) return absl::OkStatus();
    const std::string crossing = fmt::format(
        "goes from app version {} to {}, and much software cannot read data that another version has changed",
        left, core::SoftwareVersion(target_.record));
    if (spec_.allow_app_version_change()) {
      plan.add_warnings("This rollback " + crossing + ".");
    } else {
      Refuse(plan, Refusal(v1::REASON_APP_VERSION_CHANGE,
                           "the rollback " + crossing + ". To go ahead, add --allow-app-version-change"));
    }
    return absl::OkStatus();
  }

  // Helm rolls back to whatever the record holds now, which must be what was deployed.
  absl::Status PlanRestore(const Release& release, const Revision& target, v1::Plan& plan) {
    const bool live = target.presence == Presence::kLive;
    if (live && target.record.digest == target_.record.digest) return absl::OkStatus();
    const HelmStatus status = live ? target.record.status : HelmStatus::kSuperseded;
    BELAY_ASSIGN_OR_RETURN(helm::Secret secret,
                           helm::WithStatus(target_.secret, status, target_.record.description));
    if (live || target.presence == Presence::kCorrupt) {
      secret.uid = target.record.uid;
      secret.resource_version = target.record.resource_version;
    }
    restored_ = std::move(secret);
    AddStep(plan, fmt::format("restore the record of revision {} from the journal", number()),
            live ? "it has been changed since it was deployed" : fmt::format("it is {}", target.presence));
    if (release.Newest() == nullptr)
      plan.add_warnings("The release has no records. Install hooks do not run.");
    return absl::OkStatus();
  }

  std::vector<std::string> wait_flags_;
  Content target_;
  std::unique_ptr<Action> mending_;
  std::optional<HelmProgram> helm_;
  std::optional<helm::Secret> restored_;  // To write before Helm starts. With a uid, it replaces a record.
  Convergence convergence_;
  v1::Plan plan_;
};

}  // namespace

std::unique_ptr<Action> MakeRollback(Context& context, const Caller& caller, ReleaseKey key,
                                     const v1::RollbackSpec& spec) {
  return std::make_unique<Rollback>(context, caller, std::move(key), spec);
}

}  // namespace belay::operations
