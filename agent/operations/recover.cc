#include "agent/operations/recover.h"

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/classify.h"
#include "agent/core/engine.h"
#include "agent/core/history.h"
#include "agent/core/holds.h"
#include "agent/core/recover.h"
#include "agent/helm/manifest.h"
#include "agent/helm/record.h"
#include "agent/kube/lease.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/operations/hook_jobs.h"
#include "agent/operations/records.h"

namespace belay::operations {
namespace {

absl::StatusOr<std::vector<HookRun>> ReadHookRuns(const kube::Client& client, const Release& release,
                                                  const Record& record) {
  std::vector<HookRun> runs;
  for (const Hook& hook : record.contents.hooks) {
    const ObjectRef& ref = hook.object.ref;
    // A record can name anyone's Job.
    if (!IsJobOrPod(ref) || !core::HasFoothold(release, ref.ns)) continue;
    BELAY_ASSIGN_OR_RETURN(std::optional<HookRun> run, ReadHookRun(client, ref));
    if (run) runs.push_back(*std::move(run));
  }
  return runs;
}

// An object that cannot be read counts as missing, which can only make the repair more modest.
std::vector<ObjectRef> FindMissing(const kube::Client& client, const Catalog& catalog, const Record& record) {
  std::vector<ObjectRef> missing;
  for (const ManifestObject& object : record.contents.objects) {
    const auto live = kube::ReadLiveObject(client, catalog, object.ref);
    if (!live.ok() || !*live || (*live)->terminating ||
        (*live)->mark != ReleaseKey{record.objects_ns(), record.release.name})
      missing.push_back(object.ref);
  }
  return missing;
}

bool AreLive(const kube::Client& client, const Catalog& catalog, const std::vector<Sighting>& sightings) {
  return !sightings.empty() && std::ranges::all_of(sightings, [&](const Sighting& seen) {
    const auto live = kube::ReadLiveObject(client, catalog, seen.ref);
    return live.ok() && *live && (*live)->uid == seen.uid && !(*live)->terminating;
  });
}

absl::StatusOr<bool> IsAgentAway(const Context& context) {
  if (context.in_agent()) return false;
  const absl::Status read = kube::ReadLease(context.client, kSystemNamespace, kLeaseName).status();
  // An agent lets everyone read its Lease.
  if (absl::IsNotFound(read) || absl::IsPermissionDenied(read)) return false;
  BELAY_RETURN_IF_ERROR(read);
  return true;
}

// What core::PlanRecovery weighs.
absl::StatusOr<core::Evidence> GatherEvidence(const Context& context, const kube::Client& client,
                                              const ReleaseSnapshot& snapshot,
                                              const v1::WriterEvidence& writer) {
  const Release& release = *snapshot.release;
  const std::shared_ptr<const Catalog> catalog = context.discovery.Get();
  const Revision* newest = release.Newest();
  const HelmStatus status = release.Status();
  core::Evidence evidence;
  if (IsPending(status) || status == HelmStatus::kUninstalling) {
    BELAY_ASSIGN_OR_RETURN(evidence.hooks, ReadHookRuns(client, release, newest->record));
    if (!writer.gone()) evidence.signs_of_life = context.find_helm_processes(release.key);
    for (const std::string& sign : writer.signs_of_life()) {
      if (!writer.gone() && !Contains(evidence.signs_of_life, sign)) evidence.signs_of_life.push_back(sign);
    }
  }
  if (status == HelmStatus::kUninstalling) {
    evidence.missing = FindMissing(client, *catalog, newest->record);
  } else if (const auto restorable = core::Restorable(release); !restorable.empty()) {
    const Revision* good = release.LastGood();
    evidence.missing = FindMissing(client, *catalog, (good == nullptr ? restorable.back() : good)->record);
    evidence.sightings_live = AreLive(client, *catalog, release.ledger.sightings);
    BELAY_ASSIGN_OR_RETURN(evidence.agent_is_away, IsAgentAway(context));
  }
  return evidence;
}

class Recover final : public ReleaseAction<v1::WriterEvidence> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    BELAY_ASSIGN_OR_RETURN(snapshot_, ReadKnown(context_, key_));
    BELAY_RETURN_IF_ERROR(context_.discovery.Refresh());
    const std::shared_ptr<const Catalog> catalog = context_.discovery.Get();
    BELAY_ASSIGN_OR_RETURN(core::Evidence evidence,
                           GatherEvidence(context_, caller_.client, snapshot_, spec_));
    if (spec_.gone()) snapshot_.desired.working = false;
    evidence.requested = !caller_.automatic;
    repair_ = core::PlanRecovery(snapshot_, evidence, *catalog);

    v1::Plan plan;
    plan.set_summary(fmt::format("recover {}, which is {}", key_, core::Assess(snapshot_).state));
    for (const RecoveryStep& step : repair_.steps) AddStep(plan, step.what, step.why);
    for (const std::string& note : repair_.notes) plan.add_warnings(note);
    if (!repair_.blocked.empty()) {
      *plan.mutable_refusal() =
          ToFailure(Refusal(v1::REASON_RELEASE_STUCK, "{} cannot be recovered: {}", key_, repair_.blocked));
    }
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    execution_ = &execution;
    for (const RecoveryStep& step : repair_.steps) {
      if (execution.stop().stop_requested()) return absl::CancelledError("stopped before: " + step.what);
      BELAY_RETURN_IF_ERROR(
          context_.inventory.Decide(key_, EventOf(key_, caller_, event_kind::kRepair, step.what, step.why)));
      const absl::Status status = std::visit([this](const auto& action) { return Do(action); }, step.action);
      if (!status.ok()) {
        context_.inventory.Note(
            EventOf(key_, caller_, event_kind::kRepair, "failed to " + step.what, Message(status)));
        context_.metrics.CountRepair(telemetry::RepairResult::kFailed);
        return WithContext(status, "cannot " + step.what);
      }
      execution.Say(step.what);
    }
    context_.metrics.CountRepair(telemetry::RepairResult::kDone);
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    // Putting records back says nothing against a removal.
    if (repair_.blocked.empty() && core::ChooseWayRound(snapshot_) == core::WayRound::kNone) {
      BELAY_RETURN_IF_ERROR(
          context_.inventory.Decide(key_, core::decision::EndRemoval{"the release was recovered"}));
    }
    if (repair_.blocked.empty()) execution.SetResult(ToString(key_) + " can be upgraded");
    return absl::OkStatus();
  }

 private:
  // The record with this number that the plan was made from.
  const Record& Planned(int revision) const {
    const Revision* live = FindIf(snapshot_.release->revisions, [&](const Revision& r) {
      return r.record.revision == revision && HasSecret(r);
    });
    return (live == nullptr ? snapshot_.release->Find(revision) : live)->record;
  }

  absl::Status Do(const repair::SuspendHook& step) { return SuspendJob(caller_.client, step.job); }

  absl::Status Do(const repair::RetireHook& step) {
    const LiveObject& job = step.job.object;
    if (const std::string logs = ReadHookLogs(caller_.client, job); !logs.empty()) {
      BELAY_RETURN_IF_ERROR(context_.inventory.Decide(
          key_, EventOf(key_, caller_, event_kind::kHookLog, ToString(job.ref), logs)));
    }
    BELAY_ASSIGN_OR_RETURN(const bool ended, FailJob(caller_.client, step.job, execution_->stop()));
    if (ended) return DeleteJob(caller_.client, job);
    execution_->Say(ToString(job.ref) +
                    " can start no Pod, and stays since no Job controller has marked it failed");
    return absl::OkStatus();
  }

  absl::Status Do(const repair::SetStatus& step) {
    const Record& record = Planned(step.revision);
    const std::string description = step.to == HelmStatus::kSuperseded
                                        ? record.description
                                        : fmt::format("Recovered by belay from {}", step.from);
    return SetRecordStatus(caller_.client, record, step.to, description);
  }

  absl::Status Do(const repair::MarkForRetry& step) {
    const Record& record = Planned(step.revision);
    return SetRecordStatus(caller_.client, record, step.to,
                           fmt::format("{}: {}", core::kRetryDescription, record.description));
  }

  absl::Status Do(const repair::SetAside& step) {
    return SetRecordAside(caller_.client, Planned(step.revision), step.aside);
  }

  absl::Status Do(const repair::BlockInstall& step) {
    return BlockInstall(caller_.client, Planned(step.owner));
  }

  absl::Status Do(const repair::RestoreRecord& step) {
    BELAY_ASSIGN_OR_RETURN(const helm::Secret copy, context_.inventory.ReadCopy(key_, step.body_id));
    BELAY_ASSIGN_OR_RETURN(const Record saved, helm::DecodeRecord(copy));
    BELAY_ASSIGN_OR_RETURN(helm::Secret secret, helm::WithStatus(copy, step.status, saved.description));
    // Its owner may be what took the record away.
    secret.owner_references.clear();
    const kube::Target target = runtime::RecordTarget(key_, step.revision);
    const Revision* known = FindIf(snapshot_.release->revisions, [&](const Revision& r) {
      return r.record.revision == step.revision && r.presence == Presence::kCorrupt;
    });
    if (known != nullptr) {
      // A Secret's type cannot be changed, so the corrupt one cannot always be updated.
      secret.uid = known->record.uid;
      secret.resource_version = known->record.resource_version;
      absl::Status updated = caller_.client.Update(target, helm::ToJson(secret)).status();
      if (!absl::IsInvalidArgument(updated)) return updated;
      BELAY_RETURN_IF_ERROR(DeleteRecord(caller_.client, known->record));
      secret.uid = secret.resource_version = "";
    }
    return caller_.client.Create(target.Named(""), helm::ToJson(secret)).status();
  }

  absl::Status Do(const repair::ReplaceApis& step) {
    // Earlier steps may have rewritten the base.
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    snapshot_ = context_.inventory.Get(key_);
    if (snapshot_.release->Find(step.base) == nullptr) return Aborted("its record has gone");
    const Record& base = Planned(step.base);
    BELAY_ASSIGN_OR_RETURN(const helm::Secret secret, ReadRecord(caller_.client, base));
    BELAY_ASSIGN_OR_RETURN(const helm::Documents documents, helm::ReadDocuments(secret));
    BELAY_ASSIGN_OR_RETURN(const std::string manifest,
                           helm::RewriteApis(documents.manifest, base.objects_ns(), step.changes));

    const bool deployed = base.status == HelmStatus::kDeployed;
    BELAY_ASSIGN_OR_RETURN(
        const helm::Secret next,
        helm::AsNewRevision(secret, step.revision, deployed ? HelmStatus::kDeployed : HelmStatus::kFailed,
                            "Removed APIs replaced by belay", Now(), manifest));
    BELAY_RETURN_IF_ERROR(caller_.client.Create(runtime::Secrets(key_.ns), helm::ToJson(next)).status());
    return deployed ? SetRecordStatus(caller_.client, base, HelmStatus::kSuperseded, base.description)
                    : absl::OkStatus();
  }

  ReleaseSnapshot snapshot_;
  RecoveryPlan repair_;
  Execution* execution_ = nullptr;
};

}  // namespace

std::unique_ptr<Action> MakeRecover(Context& context, const Caller& caller, ReleaseKey key,
                                    const v1::WriterEvidence& writer) {
  return std::make_unique<Recover>(context, caller, std::move(key), writer);
}

}  // namespace belay::operations
