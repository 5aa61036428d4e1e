// Keeps Helm's records, the journal and the guard in step with a teardown.

#include "agent/admission/parameter.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/chores.h"
#include "agent/core/consent.h"
#include "agent/core/history.h"
#include "agent/operations/permit.h"
#include "agent/operations/records.h"
#include "agent/operations/teardown/backend.h"
#include "agent/operations/teardown/draft.h"

namespace belay::teardown {
namespace {

constexpr std::size_t kMaxReasonBytes = 1000;

static_assert(kRunningHooks.starts_with(core::kTeardownDescription) &&
              kRemovingObjects.starts_with(core::kTeardownDescription));

using operations::Refusal;

class HelmBackend final : public TeardownBackend {
 public:
  explicit HelmBackend(const Deletion& deletion) : TeardownBackend(deletion) {
    const json& checkpoint = deletion.checkpoint;
    const Revision* newest = release_.Newest();
    if (!checkpoint.is_null()) {
      status_ = ParseHelmStatus(Text(checkpoint, "/status"));
      description_ = Text(checkpoint, "/description");
      had_removal_ = Flag(checkpoint, "/hadRemoval");
    } else if (newest != nullptr && newest->record.description == kRunningHooks) {
      // An earlier belay died there, and left no checkpoint that this one can see.
      status_ =
          newest->before_uninstall == HelmStatus::kDeployed ? HelmStatus::kDeployed : HelmStatus::kFailed;
      description_ = "Deletion by belay called off";
      had_removal_ = false;
    } else if (newest != nullptr) {
      status_ = newest->record.status;
      description_ = newest->record.description;
    }
  }

  absl::Status Objection() const override {
    if (core::WasLetGo(release_)) {
      return Refusal(v1::REASON_DATA_AT_RISK,
                     "it was let go, so its objects are meant to stay. To take it back first, "
                     "run: belay recover {} -n {}",
                     key_.name, key_.ns);
    }
    if (core::LastRevision(release_) == nullptr)
      return Refusal(v1::REASON_RELEASE_STUCK,
                     "none of its records can be read, so nothing says what it consists of");
    if (!deletion_.checkpoint.is_null() && Text(deletion_.checkpoint, "/version") != version_)
      return Refusal(v1::REASON_PLAN_CHANGED, "it was installed or upgraded while the agent was down");
    if (caller_.automatic && !core::UninstallConsent(snapshot_))
      return Refusal(v1::REASON_DATA_AT_RISK, "nobody has permitted its removal");
    if (IsPending(release_.Status())) {
      if (const std::vector<std::string> signs = context_.find_helm_processes(key_); !signs.empty())
        return Refusal(v1::REASON_RELEASE_STUCK, "its writer shows signs of life: " + signs.front());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Composition> Compose() override {
    Release release = release_;
    // With no record to say so, only the checkpoint shows that the removal is ours and has hooks still to
    // pass.
    if (!Flag(deletion_.checkpoint, "/hadRemoval", true) && !Flag(deletion_.checkpoint, "/progress/removing"))
      release.removal.reset();
    return teardown::Compose(context_, caller_, release);
  }

  absl::Status Describe(Draft& draft, v1::Plan& plan) override {
    const bool running = std::ranges::any_of(draft.plan.deletes(), [&](const Item& item) {
      return item.listed && item.found.object.mark == draft.composition.mark() &&
             !item.found.object.terminating;
    });
    // Records that went unseen were lost if the objects still run, and otherwise purged by an uninstall.
    if (!release_.HasRecords() && !running) {
      draft.composition.pre_delete.clear();
      draft.composition.post_delete.clear();
    }
    BELAY_RETURN_IF_ERROR(draft.Describe(plan, release_.HasRecords() ? "delete Helm's records" : "",
                                         "once nothing else needs them; the journal keeps a copy"));
    if (const Revision* newest = release_.Newest(); newest != nullptr && IsPending(newest->record.status)) {
      plan.add_warnings(fmt::format("Revision {} is {}. Make sure that no Helm is still at work on it.",
                                    newest->record.revision, newest->record.status));
    }
    return absl::OkStatus();
  }

  absl::Status Open(const std::vector<Sighting>& confirmed) override {
    BELAY_ASSIGN_OR_RETURN(const std::shared_ptr<const Release> release, Confirm());
    if (!context_.in_agent()) BELAY_RETURN_IF_ERROR(LiftGuardWithoutAgent(*release));
    return Authorize(confirmed);
  }

  // The status keeps upgrades out, as it does during Helm's own uninstall.
  absl::Status BeginHooks() override {
    return IsUninstall(status_) ? absl::OkStatus() : SetStatus(HelmStatus::kUninstalling, kRunningHooks);
  }

  absl::Status CallOff() override {
    absl::Status status = IsUninstall(status_) ? absl::OkStatus() : SetStatus(status_, description_);
    if (!had_removal_) status.Update(EndRemoval());
    status.Update(context_.in_agent() ? context_.settle_guard() : RestoreGuardWithoutAgent());
    return status;
  }

  absl::Status BeginRemovals() override { return SetStatus(HelmStatus::kUninstalling, kRemovingObjects); }
  absl::Status EndHooks() override { return SetStatus(HelmStatus::kUninstalled, "Uninstallation complete"); }

  absl::Status Close() override {
    BELAY_ASSIGN_OR_RETURN(const std::shared_ptr<const Release> release, Confirm());
    if (!release->HasRecords()) return absl::OkStatus();
    execution_->Say("delete Helm's records");
    // Oldest first, so that an interruption leaves the one that says how far the teardown got.
    for (const Revision& revision : release->revisions) {
      if (HasSecret(revision))
        BELAY_RETURN_IF_ERROR(operations::DeleteRecord(caller_.client, revision.record));
    }
    return context_.inventory.Refresh(key_);
  }

 private:
  json Checkpoint() const override {
    return {{"version", version_},
            {"status", ToString(status_)},
            {"description", description_},
            {"hadRemoval", had_removal_}};
  }

  // Does nothing when there is no record, or it is uninstalled.
  absl::Status SetStatus(HelmStatus status, std::string_view description) const {
    BELAY_ASSIGN_OR_RETURN(const std::shared_ptr<const Release> release, Confirm());
    const Revision* newest = release->Newest();
    if (newest == nullptr || newest->record.status == HelmStatus::kUninstalled ||
        (newest->record.status == status && newest->record.description == description)) {
      return absl::OkStatus();
    }
    BELAY_RETURN_IF_ERROR(
        WithContext(operations::SetRecordStatus(caller_.client, newest->record, status, description),
                    "cannot update Helm's record"));
    return context_.inventory.Refresh(key_);
  }

  // The permit lifts the admission policy, and tells an agent that comes back that the removal was asked for.
  absl::Status LiftGuardWithoutAgent(const Release& release) {
    lifted_ = admission::ReadEntries(caller_.client, key_);
    const absl::StatusOr<Permit> permit =
        operations::Grant(context_, caller_,
                          {.release = key_,
                           .reason = "belay delete " + deletion_.spec.reason().substr(0, kMaxReasonBytes),
                           .expires = Now() + deletion_.terms.timeout});
    if (permit.ok()) permit_ = *permit;
    // With no admission policy in its way a teardown needs no permit, and whether there is one may not be the
    // caller's to see.
    const bool guarded = release.level == Level::kProtected && release.HasRecords() && !lifted_.empty();
    return guarded ? permit.status() : absl::OkStatus();
  }

  absl::Status RestoreGuardWithoutAgent() const {
    if (permit_.name.empty()) return absl::OkStatus();
    absl::Status status =
        caller_.client
            .MergePatch(runtime::TargetOf(permit_).Sub("status"),
                        {{"status", {{"usedAt", FormatTime(Now())}, {"usedFor", "uninstall"}}}})
            .status();
    status.Update(admission::RestoreEntries(caller_.client, key_, lifted_));
    return status;
  }

  // What the record said before. kUninstalling when someone else's uninstall had begun.
  HelmStatus status_ = HelmStatus::kUninstalling;
  std::string description_;
  bool had_removal_ = core::RemovalHolds(snapshot_);
  Permit permit_;
  admission::ReleaseEntries lifted_;
};

}  // namespace

std::unique_ptr<TeardownBackend> MakeHelmBackend(const Deletion& deletion) {
  return std::make_unique<HelmBackend>(deletion);
}

}  // namespace belay::teardown
