// Rolls a Helm release back, even to a revision that only the journal still has.

#include "agent/base/status.h"
#include "agent/core/recover.h"
#include "agent/core/revise.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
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
    std::vector<ObjectRef> missing;
    if (spec_.revision() == 0 && newest != nullptr) {
      missing = FindMissing(context_, caller_, newest->record.contents.objects);
    }
    const core::RollbackTarget target = core::ChooseRollback(release, spec_.revision(), missing);
    if (target.revision == nullptr)
      return Refuse(plan_, Refusal(v1::REASON_NO_GOOD_REVISION, target.refusal));
    BELAY_ASSIGN_OR_RETURN(target_, ReadContent(context_, *target.revision));
    target_.record.status = HelmStatus::kPendingRollback;
    plan_.set_summary(
        fmt::format("roll back {} to revision {} ({})", key_, number(), ChartOf(target_.record)));
    BELAY_RETURN_IF_ERROR(CheckApis());

    BELAY_ASSIGN_OR_RETURN(mending_, PlanMending(context_, caller_, snapshot, spec_.writer(), plan_));
    if (!plan_.has_refusal()) BELAY_RETURN_IF_ERROR(PlanRevision(snapshot, plan_));
    return plan_;
  }

  absl::Status Run(Execution& execution) override {
    const auto plan_again = std::bind_front(&Rollback::PlanRevision, this);
    if (mending_)
      BELAY_RETURN_IF_ERROR(Mend(context_, caller_, key_, *mending_, execution, plan_, plan_again));
    BELAY_ASSIGN_OR_RETURN(HelmProgram helm, HelmProgram::Create(context_.helm));
    for (std::string& value : SecretValues(target_.objects)) helm.Conceal(std::move(value));
    for (const helm::Secret& secret : records_) {
      execution.Say("writing the record " + secret.name);
      const kube::Target records = runtime::Secrets(key_.ns).Named(secret.name);
      const json body = helm::ToJson(secret);
      BELAY_RETURN_IF_ERROR(
          (secret.uid.empty() ? caller_.client.Create(records, body) : caller_.client.Update(records, body))
              .status());
    }
    HelmCall call{
        .verb = {"rollback"}, .flags = wait_flags_, .operands = {key_.name, std::to_string(number())}};
    // The limit that the release's upgrades use is recorded nowhere, so pruning is left to the next one.
    call.flags.emplace_back("--history-max=0");
    return RunAttempt(context_, caller_, key_, helm, call, execution, number()).status;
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
    records_.clear();
    Release release = *snapshot.release;
    const Revision* found = release.Find(number());
    if (found == nullptr) return Aborted("revision {} has left the journal", number());
    const Revision target = *found;
    const std::string left = core::VersionLeftBehind(release, target);
    BELAY_RETURN_IF_ERROR(PlanRestore(release, target, plan));
    const Revision base = release.Newest() != nullptr ? *release.Newest() : target;
    BELAY_RETURN_IF_ERROR(PlanAdoption(release, base, plan));
    AddStep(plan, fmt::format("deploy revision {} again", number()),
            DescribeHooks(target_.record, "rollback"));
    snapshot.release = std::make_shared<const Release>(std::move(release));
    BELAY_RETURN_IF_ERROR(Preflight(context_, caller_, snapshot, &base, target_, plan));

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
    records_.push_back(std::move(secret));
    AddStep(plan, fmt::format("restore the record of revision {} from the journal", number()),
            live ? "it has been changed since it was deployed" : fmt::format("it is {}", target.presence));
    if (release.Newest() == nullptr)
      plan.add_warnings("The release has no records. Install hooks do not run.");
    return absl::OkStatus();
  }

  // Helm 3's rollback fails halfway at an object that exists and that the newest manifest does not list, such
  // as a kept claim; Helm 4's takes it over, whoever owns it. A record in between lists the release's own.
  absl::Status PlanAdoption(Release& release, const Revision& base, v1::Plan& plan) {
    BELAY_ASSIGN_OR_RETURN(const Content present, ReadContent(context_, base));
    std::string adopted;
    std::vector<std::string> names;
    for (const auto& [ref, object] : target_.objects) {
      if (present.objects.contains(ref)) continue;
      BELAY_ASSIGN_OR_RETURN(const auto live,
                             kube::ReadLiveObject(caller_.client, *context_.discovery.Get(), ref));
      if (!live) continue;
      if (live->mark != key_) {
        return FailedPrecondition("revision {} has {}, which now exists and does not belong to the release",
                                  number(), ref);
      }
      adopted += fmt::format("\n---\n# From revision {}\n{}\n", number(), DumpJson(object));
      names.push_back(ToString(ref));
    }
    if (names.empty()) return absl::OkStatus();

    BELAY_ASSIGN_OR_RETURN(const helm::Documents documents, helm::ReadDocuments(present.secret));
    BELAY_ASSIGN_OR_RETURN(
        helm::Secret bridge,
        helm::AsNewRevision(present.secret, base.record.revision + 1, HelmStatus::kSuperseded,
                            fmt::format("Prepares a rollback to {}", number()), Now(),
                            documents.manifest + adopted));
    BELAY_ASSIGN_OR_RETURN(Record record, helm::DecodeRecord(bridge));
    AddStep(plan, fmt::format("list {} in a new record", fmt::join(names, ", ")),
            "Helm's rollback expects the newest record to list every object that exists");
    release.revisions.push_back({.record = std::move(record)});
    records_.push_back(std::move(bridge));
    return absl::OkStatus();
  }

  std::vector<std::string> wait_flags_;
  Content target_;
  std::unique_ptr<Action> mending_;
  std::vector<helm::Secret> records_;  // To write before Helm starts. One with a uid replaces a record.
  v1::Plan plan_;
};

}  // namespace

std::unique_ptr<Action> MakeRollback(Context& context, const Caller& caller, ReleaseKey key,
                                     const v1::RollbackSpec& spec) {
  return std::make_unique<Rollback>(context, caller, std::move(key), spec);
}

}  // namespace belay::operations
