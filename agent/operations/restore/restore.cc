#include "agent/operations/restore/restore.h"

#include "agent/base/status.h"
#include "agent/core/history.h"
#include "agent/helm/record.h"
#include "agent/operations/records.h"
#include "agent/operations/restore/describe.h"
#include "agent/operations/restore/garbage.h"
#include "agent/operations/restore/rebind.h"
#include "agent/runtime/resources.h"
#include "agent/trash/controller.h"

namespace belay::operations {
namespace {

using restore::Piece;

constexpr Seconds kUsualRestoreTimeout = std::chrono::minutes(5);
constexpr Seconds kLongestRestoreTimeout = std::chrono::hours(24);
// A controller can make a claim anew between its deletion and the restore's own.
constexpr int kMaxRounds = 4;

class RestoreAction final : public ReleaseAction<v1::RestoreSpec> {
 public:
  RestoreAction(Context& context, const Caller& caller, ReleaseKey key, const v1::RestoreSpec& spec,
                bool sequel)
      : ReleaseAction(context, caller, std::move(key), spec), sequel_(sequel) {}

  absl::StatusOr<v1::Plan> Plan() override {
    timeout_ = Seconds(spec_.timeout().seconds());
    if (timeout_ < Seconds() || timeout_ > kLongestRestoreTimeout)
      return InvalidArgument("a restore's timeout is from a second to 24 hours");
    if (timeout_ == Seconds()) timeout_ = kUsualRestoreTimeout;
    v1::Plan plan;
    const RestoreScope scope{Transformed(spec_.objects(), FromProto), spec_.from_volume(), spec_.undo()};
    if (scope.undo && scope != RestoreScope{.undo = true})
      return InvalidArgument("an undo takes no object and no volume");
    plan.set_summary(scope.undo ? "undo the last restore of " + ToString(key_)
                     : scope.objects.empty()
                         ? "restore " + ToString(key_)
                         : fmt::format("restore {} of {}", NameSome(scope.objects), key_));
    const absl::Status status = Prepare(scope, plan);
    if (!IsRefusal(status) || absl::IsPermissionDenied(status)) {
      BELAY_RETURN_IF_ERROR(status);
      return plan;
    }
    plan.clear_changes();
    return Refuse(plan, status);
  }

  absl::Status Run(Execution& execution) override {
    restore::Writer writer(context_, caller_, draft_, Clock::now() + timeout_, execution.stop());
    absl::Status status = CarryOut(writer, execution);
    if (status.ok()) status = Finish(writer);
    // One that goes on knows only the volumes that were left.
    const std::size_t count = draft_.rebindings.size();
    const std::string volumes =
        draft_.resumed ? "" : fmt::format(", with {} volume{}", count, count == 1 ? "" : "s");
    execution.SetResult(
        status.ok()
            ? fmt::format("{} is restored{}", key_, volumes)
            : fmt::format(
                  "the restore has not finished, and nothing is lost; the same command goes on from here{}",
                  context_.inventory.Known(key_)->trash.undo ? ", and --undo goes back" : ""));
    return status;
  }

 private:
  absl::Status Prepare(const RestoreScope& scope, v1::Plan& plan) {
    trash::Controller* const trash = context_.trash;
    if (trash == nullptr || !trash->enabled())
      return Refusal(v1::REASON_RELEASE_STUCK,
                     "a restore needs a running agent with the trash on, whose journal has the copies. "
                     "docs/trash.md has the steps with kubectl alone");
    // Just after the agent's start.
    for (int wait = 0; wait < 100 && !trash->InForce().ok() && sequel_; ++wait)
      Pause(std::chrono::milliseconds(100));
    BELAY_RETURN_IF_ERROR(context_.discovery.Refresh());
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    BELAY_RETURN_IF_ERROR(CheckObjects(context_, key_));
    BELAY_RETURN_IF_ERROR(trash->Settle(key_, {.resources = true, .before_restore = LacksCopies()}));
    const ReleaseSnapshot snapshot = context_.inventory.Get(key_);
    const Release& release = *snapshot.release;
    if (!release.IsKnown() && release.trash.volumes.empty() && !release.trash.restore)
      return NotFound("there is no release {} in namespace {}, and nothing of it is in the trash", key_.name,
                      key_.ns);
    absl::StatusOr<core::Loss> chosen = core::ChooseLoss(release, scope);
    if (!chosen.ok() && scope.undo) BELAY_RETURN_IF_ERROR(CheckNoneIsGoing(release));
    BELAY_ASSIGN_OR_RETURN(const core::Loss loss, std::move(chosen));
    if (sequel_ && !loss.resumed) return absl::OkStatus();
    if (core::WasLetGo(release) && loss.volumes.empty() && scope == RestoreScope() && !loss.resumed)
      return Refusal(v1::REASON_RELEASE_STUCK,
                     "it was let go, and has lost no volume. To take it back, run: belay recover {} -n {}",
                     key_.name, key_.ns);
    if (!loss.resumed) BELAY_RETURN_IF_ERROR(CheckNoneIsGoing(release));
    BELAY_ASSIGN_OR_RETURN(draft_,
                           restore::MakeDraft(context_, release, loss, trash->volumes()->ItemsOf(key_)));
    BELAY_ASSIGN_OR_RETURN(
        obstacles_, restore::FindObstacles(context_, restore::Writer(context_, caller_, draft_), draft_));
    BELAY_RETURN_IF_ERROR(restore::Describe(context_, caller_, draft_, obstacles_, plan));
    Pin(plan, std::to_string(draft_.restore.point));
    Warn(snapshot, loss, plan);
    return absl::OkStatus();
  }

  // Whether there is something to restore, while the agent keeps no copies of what that would replace.
  bool LacksCopies() const {
    const ReleaseSnapshot snapshot = context_.inventory.Get(key_);
    const Trash& trash = snapshot.release->trash;
    return snapshot.release->IsInstalled() && (!trash.points.empty() || !trash.volumes.empty()) &&
           !context_.trash->IsRestoring(key_) && !trash::HasObjectsToCopy(snapshot);
  }

  // Its volume is not in the trash yet, and a restore without it would be half of one.
  absl::Status CheckNoneIsGoing(const Release& release) const {
    const std::shared_ptr<const LiveData> live = context_.inventory.live_data();
    for (const DataObject& data : release.ledger.data) {
      const Claim* claim = IsClaim(data.ref) ? live->FindClaim(data.ref) : nullptr;
      if (claim == nullptr || !claim->terminating || claim->volume.empty()) continue;
      return Refusal(v1::REASON_RELEASE_STUCK,
                     "{} is still being deleted, and its volume reaches the trash once no Pod uses it. To "
                     "see which do, run: kubectl describe pvc {} -n {}",
                     data.ref, data.ref.name, data.ref.ns);
    }
    return absl::OkStatus();
  }

  void Warn(const ReleaseSnapshot& snapshot, const core::Loss& loss, v1::Plan& plan) const {
    for (const std::string& warning : plan.steps().empty() ? std::vector<std::string>() : draft_.warnings)
      plan.add_warnings(warning);
    const bool whole = loss.restore.scope.objects.empty();
    if (loss.resumed)
      plan.add_warnings(
          fmt::format("This goes on with the restore that was begun at {}.", FormatTime(loss.restore.began)));
    const std::shared_ptr<const LiveData> live = context_.inventory.live_data();
    const bool sees_all = !loss.others.empty() && Require(context_, caller_, ReadRight("")).ok();
    for (const TrashedVolume& other : loss.others) {
      const auto has_claim = [&](const TrashedVolume& each) { return each.claim.ref == other.claim.ref; };
      // Of another Namespace they may be another tenant's.
      const std::string* uid = FindOrNull(draft_.namespace_uids, other.claim.ref.ns);
      const NamespaceData* place = live->In(other.claim.ref.ns);
      const bool shown = (uid != nullptr && *uid == other.namespace_uid) ||
                         (place != nullptr && place->uid == other.namespace_uid);
      if (!(shown || sees_all) || (!whole && std::ranges::none_of(loss.volumes, has_claim))) continue;
      plan.add_warnings(fmt::format(
          "The volume {} of {}, from {}{}, stays in the trash. To restore that instead, use: --from {}",
          other.name, other.claim.ref, FormatTime(other.time),
          shown ? "" : " and an earlier namespace of the name", other.name));
    }
    if (plan.steps().empty()) return;
    if (whole && draft_.rebindings.empty() && draft_.new_revision != 0 &&
        snapshot.release->level == Level::kProtected && !loss.resumed && loss.copies.empty())
      plan.add_warnings(
          "No volume comes back from the trash. A claim that has gone is made anew, and empty.");
    const auto changes_secret = [](const v1::ObjectChange& change) {
      return change.kind() == v1::ObjectChange::KIND_CHANGED && IsCore(FromProto(change.object()), "Secret");
    };
    const std::vector<ObjectRef> newer = Filtered(
        core::ClaimsMadeSince(snapshot.release->trash, loss.restore.point), [&](const ObjectRef& ref) {
          return std::ranges::none_of(obstacles_.claims,
                                      [&](const auto& claim) { return claim.object.ref == ref; });
        });
    if (!newer.empty() && !loss.resumed && std::ranges::any_of(plan.changes(), changes_secret))
      plan.add_warnings(
          fmt::format("The data in {} stays, and may need the Secrets as they are now.", NameSome(newer)));
    if (snapshot.release->tracking && whole)
      plan.add_warnings("Its engine makes the other objects, at the next sync.");
    if (snapshot.desired.intent == Intent::kUnwanted)
      plan.add_warnings(
          fmt::format("{} does not want the release, and will try to remove it again. Mend {} first.",
                      snapshot.desired.engine, snapshot.desired.source));
  }

  absl::Status CarryOut(restore::Writer& writer, Execution& execution) {
    // First of all, since the plan has no volume for a claim that goes meanwhile.
    for (const LiveObject& claim : obstacles_.garbage)
      BELAY_RETURN_IF_ERROR(restore::KeepGarbage(context_, writer, key_, claim));
    const bool lacks_copies = LacksCopies();
    const std::shared_ptr<void> running = context_.trash->BeginRestore(key_);
    // The agent may have given up the plan's copies since.
    if (lacks_copies)
      BELAY_RETURN_IF_ERROR(context_.trash->Settle(key_, {.resources = true, .before_restore = true}));
    core::trash_change::BeginRestore begin{draft_.restore};
    for (const restore::Rebinding& rebinding : draft_.rebindings)
      begin.volumes.insert(rebinding.item.entry.uid);

    context_.inventory.ChangeTrash(key_, std::move(begin));
    if (!context_.inventory.saved()) return Unavailable("the journal cannot be written");
    BELAY_RETURN_IF_ERROR(execution.Checkpoint({{"begun", true}}));
    // An expiry that had begun has ended by now, and none begins.
    BELAY_RETURN_IF_ERROR(context_.trash->volumes()->Settle(key_));
    for (const restore::Rebinding& rebinding : draft_.rebindings)
      BELAY_RETURN_IF_ERROR(restore::CheckDiskIsKept(context_, rebinding));
    BELAY_RETURN_IF_ERROR(restore::EndPermits(context_, key_));
    BELAY_RETURN_IF_ERROR(Decide(context_, key_, core::decision::GuardDataAgain{}));

    BELAY_RETURN_IF_ERROR(Ensure(writer, draft_.namespaces, execution));
    if (draft_.new_revision != 0) BELAY_RETURN_IF_ERROR(WriteRecords(execution));
    BELAY_RETURN_IF_ERROR(Ensure(writer, draft_.crds, execution));
    BELAY_RETURN_IF_ERROR(RestoreClaims(writer, execution));
    BELAY_RETURN_IF_ERROR(Ensure(writer, draft_.objects, execution));
    for (const ObjectRef& workload : stopped_) {
      execution.Say("start " + ToString(workload));
      BELAY_RETURN_IF_ERROR(WithContext(IgnoreNotFound(restore::Start(writer, workload)),
                                        "cannot start " + ToString(workload)));
    }
    BELAY_RETURN_IF_ERROR(Ensure(writer, draft_.resources, execution));
    BELAY_RETURN_IF_ERROR(writer.AddOwners());
    return draft_.new_revision == 0 ? absl::OkStatus() : SetDeployed(execution);
  }

  static absl::Status Ensure(restore::Writer& writer, const std::vector<Piece>& pieces,
                             Execution& execution) {
    for (const Piece& piece : pieces) {
      BELAY_ASSIGN_OR_RETURN(const bool wrote, writer.Ensure(piece));
      if (wrote) execution.Say("restore " + ToString(piece.ref));
    }
    return absl::OkStatus();
  }

  absl::Status RestoreClaims(restore::Writer& writer, Execution& execution) {
    absl::Status status = absl::AlreadyExistsError("");
    for (int round = 0; round < kMaxRounds && absl::IsAlreadyExists(status); ++round) {
      if (round > 0) {
        BELAY_ASSIGN_OR_RETURN(obstacles_, restore::FindObstacles(context_, writer, draft_));
        // Whatever another release has made meanwhile was in no plan.
        const auto is_foreign = [&](const restore::Obstacles::Claim& claim) {
          return claim.release != key_ && !releases_.contains(claim.release);
        };
        if (std::ranges::any_of(obstacles_.claims, is_foreign)) return status;
      }
      for (const restore::Obstacles::Claim& claim : obstacles_.claims) releases_.insert(claim.release);
      for (const auto* workloads : {&obstacles_.workloads, &obstacles_.readers, &obstacles_.stopped})
        stopped_.insert(workloads->begin(), workloads->end());
      BELAY_RETURN_IF_ERROR(restore::MoveAside(context_, caller_, writer, draft_, obstacles_, execution));
      BELAY_RETURN_IF_ERROR(Ensure(writer, draft_.secrets, execution));
      status = absl::OkStatus();
      for (const restore::Rebinding& rebinding : draft_.rebindings) {
        execution.Say(fmt::format("bind {} to {}", rebinding.claim.ref, rebinding.volume_name()));
        status.Update(restore::Rebind(context_, writer, rebinding));
        if (!status.ok() && !absl::IsAlreadyExists(status)) return status;
      }
    }
    BELAY_RETURN_IF_ERROR(status);
    for (const restore::Rebinding& rebinding : draft_.rebindings)
      BELAY_RETURN_IF_ERROR(restore::AwaitBound(writer, rebinding.claim));
    for (const Piece& claim : draft_.other_claims)
      BELAY_RETURN_IF_ERROR(restore::AwaitBoundIfRestored(writer, claim));
    return absl::OkStatus();
  }

  absl::Status WriteRecord(helm::Secret secret) const {
    // Its owner may be what took the record away.
    secret.owner_references.clear();
    secret.annotations.erase("belay.dev/allow-delete");
    const kube::Target secrets = runtime::Secrets(key_.ns);
    return (secret.uid.empty() ? caller_.client.Create(secrets, helm::ToJson(secret))
                               : caller_.client.Update(secrets.Named(secret.name), helm::ToJson(secret)))
        .status();
  }

  absl::Status WriteRecords(Execution& execution) {
    const std::optional<Record>& lock = draft_.lock;
    if (!lock || lock->digest != draft_.target->record.digest ||
        lock->install != draft_.target->record.install) {
      execution.Say(fmt::format("write revision {} as pending", draft_.new_revision));
      BELAY_ASSIGN_OR_RETURN(
          helm::Secret secret,
          helm::AsNewRevision(draft_.target->secret, draft_.new_revision, HelmStatus::kPendingRollback,
                              core::kRestoreDescription, Now()));
      secret.uid = lock.value_or(Record()).uid;
      secret.resource_version = lock.value_or(Record()).resource_version;
      BELAY_RETURN_IF_ERROR(WithContext(WriteRecord(std::move(secret)), "cannot write Helm's record"));
    }
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    const std::shared_ptr<const Release> release = context_.inventory.Known(key_);
    // An engine may have begun an install since the plan. Its hooks must not meet the old volumes.
    for (const Revision& each : release->revisions) {
      if (each.presence == Presence::kLive && each.record.revision != draft_.new_revision &&
          IsPending(each.record.status) && !draft_.pending.contains(each.record.uid))
        return Refusal(v1::REASON_PLAN_CHANGED, "someone has just begun revision {}", each.record.revision);
    }
    for (const Revision& revision : draft_.history) {
      BELAY_ASSIGN_OR_RETURN(const helm::Secret copy, context_.inventory.ReadCopy(key_, revision.body_id));
      BELAY_ASSIGN_OR_RETURN(const Record saved, helm::DecodeRecord(copy));
      BELAY_ASSIGN_OR_RETURN(helm::Secret secret,
                             helm::WithStatus(copy, HelmStatus::kSuperseded, saved.description));
      if (const absl::Status created = WriteRecord(std::move(secret)); !absl::IsAlreadyExists(created))
        BELAY_RETURN_IF_ERROR(created);
    }
    return absl::OkStatus();
  }

  absl::Status SetDeployed(Execution& execution) {
    execution.Say(fmt::format("set revision {} to deployed", draft_.new_revision));
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    const std::shared_ptr<const Release> release = context_.inventory.Known(key_);
    const Revision* lock = release->Newest();
    if (lock == nullptr || lock->record.revision != draft_.new_revision ||
        lock->record.description != core::kRestoreDescription)
      return Aborted("someone has changed Helm's records meanwhile");
    for (const Revision& each : release->revisions) {
      if (each.presence == Presence::kLive && each.record.status == HelmStatus::kDeployed)
        BELAY_RETURN_IF_ERROR(
            SetRecordStatus(caller_.client, each.record, HelmStatus::kSuperseded, each.record.description));
    }
    return SetRecordStatus(
        caller_.client, lock->record, HelmStatus::kDeployed,
        fmt::format("Rollback to {}, {}", draft_.target->record.revision, core::kRestoredDescription));
  }

  // The agent gives each volume its reclaim policy back, and takes over those that were in the way.
  absl::Status Finish(const restore::Writer& writer) {
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    BELAY_RETURN_IF_ERROR(writer.Await("the volumes to leave the trash", [&]() -> absl::Status {
      const absl::Status settled = context_.trash->Settle(key_, {.resources = true});
      if (!settled.ok()) return absl::IsAborted(settled) ? Unavailable("{}", Message(settled)) : settled;
      const std::shared_ptr<const Release> release = context_.inventory.Known(key_);
      const TrashedVolume* left = FindIf(release->trash.volumes, &TrashedVolume::wanted);
      return left == nullptr ? absl::OkStatus() : Unavailable("{} is not bound", left->name);
    }));
    context_.inventory.ChangeTrash(key_, core::trash_change::EndRestore{});
    BELAY_RETURN_IF_ERROR(CheckObjects(context_, key_));
    return context_.settle_guard();
  }

  const bool sequel_;
  Seconds timeout_{};
  restore::Draft draft_;
  restore::Obstacles obstacles_;
  std::set<ObjectRef> stopped_;
  std::set<ReleaseKey> releases_;  // Those whose claims the plan had in the way.
};

}  // namespace

std::unique_ptr<Action> MakeRestore(Context& context, const Caller& caller, ReleaseKey key,
                                    const v1::RestoreSpec& spec, bool sequel) {
  return std::make_unique<RestoreAction>(context, caller, std::move(key), spec, sequel);
}

}  // namespace belay::operations
