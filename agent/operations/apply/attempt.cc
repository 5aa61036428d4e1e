#include "agent/operations/apply/attempt.h"

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/diagnose.h"
#include "agent/core/recover.h"
#include "agent/core/revise.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/apply.h"
#include "agent/operations/apply/field_managers.h"
#include "agent/operations/apply/fields.h"
#include "agent/operations/apply/preflight.h"
#include "agent/operations/recover.h"

namespace belay::operations {
namespace {

using core::State;

constexpr std::string_view kOperationLabel = "belay.dev/operation";
constexpr std::chrono::minutes kDefaultTimeout{5};
constexpr std::chrono::hours kMaxTimeout{24};

class Part final : public Execution {
 public:
  Part(Execution& whole, std::stop_token stop) : whole_(whole), stop_(std::move(stop)) {}

  std::string id() const override { return whole_.id(); }
  std::stop_token stop() const override { return stop_; }
  void Say(std::string message) override { whole_.Say(std::move(message)); }
  absl::Status Checkpoint(json /*state*/) override { return absl::OkStatus(); }
  void SetResult(std::string /*result*/) override {}
  void SetTeardown(v1::TeardownReport /*report*/) override {}

 private:
  Execution& whole_;
  const std::stop_token stop_;
};

// Brings the journal up to date after Helm has ended, and unlocks its revision. A cancelled operation needs
// this most, so nothing here can be stopped. As an action, it is the sequel after a crash.
class Settlement final : public Action {
 public:
  Settlement(Context& context, Caller caller, ReleaseKey key, core::Attempt attempt, EngineFields fields)
      : context_(context),
        caller_(std::move(caller)),
        key_(std::move(key)),
        attempt_(std::move(attempt)),
        fields_(std::move(fields)) {
    caller_.client = caller_.client.WithStop({});
  }

  absl::StatusOr<v1::Plan> Plan() override {
    v1::Plan plan;
    plan.set_summary("close an interrupted run of Helm");
    AddStep(plan, fmt::format("mark revision {} failed if that run left it pending", attempt_.revision));
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    BELAY_ASSIGN_OR_RETURN(const std::optional<Record> own, Settle(execution));
    if (!own || !IsPending(own->status)) return absl::OkStatus();
    return Refusal(v1::REASON_RELEASE_STUCK, "revision {} is still locked", own->revision);
  }

  // The attempt's revision as it then stands; empty if Helm made none.
  absl::StatusOr<std::optional<Record>> Settle(Execution& execution) {
    BELAY_ASSIGN_OR_RETURN(std::optional<Record> own, ReadOwn());
    const std::shared_ptr<const Release> release = context_.inventory.Known(key_);
    if (const absl::Status returned = ReturnFields(*release); !returned.ok())
      execution.Say(Message(returned));
    if (own && IsPending(own->status) && release->Newest() == release->Find(attempt_.revision)) {
      context_.inventory.Post(key_, core::input::WriterGone{own->revision});
      const absl::Status unlocked = Unlock(execution);
      BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
      own = Find().value_or(*own);
      // The agent's own repair may have come first.
      if (IsPending(own->status)) execution.Say("the release stays locked: " + Message(unlocked));
    }
    execution.SetResult(own ? fmt::format("revision {} ({}) is {}", own->revision, ChartOf(*own), own->status)
                            : "Helm made no revision");
    return own;
  }

 private:
  absl::Status ReturnFields(const Release& release) const {
    if (fields_.manager.empty() || release.Newest() == nullptr) return absl::OkStatus();
    std::set<ObjectRef> refs = fields_.objects;
    for (const ManifestObject& object : release.Newest()->record.contents.objects) refs.insert(object.ref);
    return HandFieldsOver(caller_.client, *context_.discovery.Get(), refs, kHelmManager, fields_.manager);
  }

  std::optional<Record> Find() const {
    const ReleaseSnapshot snapshot = context_.inventory.Get(key_);
    const Revision* revision = snapshot.release->Find(attempt_.revision);
    if (revision == nullptr || revision->presence != Presence::kLive) return std::nullopt;
    return revision->record;
  }

  absl::StatusOr<std::optional<Record>> ReadOwn() {
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
    std::optional<Record> record = Find();
    if (!record) return record;
    BELAY_ASSIGN_OR_RETURN(const auto secret,
                           context_.client.GetMetadata(runtime::RecordTarget(key_, attempt_.revision)));
    // Helm rewrites the description of a rollback that fails, and such a revision needs no unlocking.
    const bool failed_rollback = attempt_.rollback_to != 0 && record->status == HelmStatus::kFailed;
    if (!failed_rollback && !core::MadeBy(attempt_, *record, kube::Label(secret, kOperationLabel))) {
      record.reset();
    }
    return record;
  }

  absl::Status Unlock(Execution& execution) {
    v1::WriterEvidence writer;
    writer.set_gone(true);
    const auto recover = MakeRecover(context_, caller_, key_, writer);
    BELAY_ASSIGN_OR_RETURN(const v1::Plan plan, recover->Plan());
    Part part(execution, {});
    if (!plan.steps().empty()) BELAY_RETURN_IF_ERROR(recover->Run(part));
    return plan.has_refusal() ? ToStatus(plan.refusal()) : absl::OkStatus();
  }

  Context& context_;
  Caller caller_;
  const ReleaseKey key_;
  const core::Attempt attempt_;
  const EngineFields fields_;
};

// With no record left, only objects that still run tell lost history from an uninstall that belay never saw.
bool WorthRestoring(const Context& context, const Caller& caller, const Release& release) {
  if (core::Restorable(release).empty()) return false;
  if (release.HasRecords()) return true;
  const Revision* good = release.LastGood();
  if (good == nullptr) return false;
  const auto objects = Filtered(good->record.contents.objects, std::not_fn(&ManifestObject::keep));
  return FindMissing(context, caller, objects).size() < objects.size();
}

bool NeedsMending(const Context& context, const Caller& caller, const Release& release, State state) {
  if (core::HasEnded(state)) return false;
  if (state == State::kHistoryLost) return WorthRestoring(context, caller, release);
  if ((state != State::kHealthy && state != State::kFailed) || IsPending(release.Status())) return true;
  const Revision* base = core::UpgradeBase(release);
  return base != nullptr &&
         !core::FindRemovedApis(base->record.contents.objects, *context.discovery.Get()).changes.empty();
}

absl::Status Failure(const absl::Status& status) {
  if (absl::IsUnknown(status) && Mentions(status, {"create: failed to create"})) {
    if (Mentions(status, {"belay refused to"})) return Refusal(v1::REASON_DATA_AT_RISK, Message(status));
    if (Mentions(status, {"Too long", "too large"}))
      return Refusal(v1::REASON_RECORD_TOO_LARGE, Message(status));
  }
  return Classified(status, absl::StatusCode::kUnknown);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Action>> PlanMending(Context& context, const Caller& caller,
                                                    ReleaseSnapshot& snapshot,
                                                    const v1::WriterEvidence& writer, v1::Plan& plan) {
  const Release& release = *snapshot.release;
  const core::Diagnosis diagnosis = core::Diagnose(snapshot);
  if (diagnosis.state == State::kRemoving) {
    Refuse(plan, Refusal(v1::REASON_RELEASE_STUCK, diagnosis.problem + ". Run: " + diagnosis.remedy));
    return nullptr;
  }
  if (!NeedsMending(context, caller, release, diagnosis.state)) return nullptr;

  auto recover = MakeRecover(context, caller, release.key, writer);
  BELAY_ASSIGN_OR_RETURN(const v1::Plan mending, recover->Plan());
  plan.mutable_steps()->MergeFrom(mending.steps());
  plan.mutable_warnings()->MergeFrom(mending.warnings());
  // Even the safe steps of a blocked recovery wait, since nothing shows yet that the revision is sound.
  if (mending.has_refusal()) Refuse(plan, ToStatus(mending.refusal()));
  if (plan.steps().empty()) return nullptr;
  snapshot.release = std::make_shared<const Release>(core::AsMended(release));
  return recover;
}

absl::Status Mend(Context& context, const Caller& caller, const ReleaseKey& key, Action& mending,
                  Execution& execution, const v1::Plan& agreed,
                  absl::FunctionRef<absl::Status(const ReleaseSnapshot&, v1::Plan&)> plan_again) {
  Part part(execution, execution.stop());
  BELAY_RETURN_IF_ERROR(mending.Run(part));
  BELAY_ASSIGN_OR_RETURN(const ReleaseSnapshot snapshot, Survey(context, caller, key));
  v1::Plan now;
  BELAY_RETURN_IF_ERROR(plan_again(snapshot, now));
  if (now.has_refusal()) return ToStatus(now.refusal());
  const std::vector<ObjectRef> removed = Removed(agreed);
  for (const ObjectRef& ref : Removed(now)) {
    if (Contains(removed, ref)) continue;
    return Refusal(v1::REASON_PLAN_CHANGED,
                   "the release is mended, and now {} would be removed too; run the command again", ref);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> WaitFlags(bool wait, const google::protobuf::Duration& timeout) {
  if (timeout.seconds() < 0 || timeout.nanos() < 0 || timeout.seconds() > Seconds(kMaxTimeout).count())
    return InvalidArgument("the timeout must be between 0 and {} hours", kMaxTimeout.count());
  auto length = std::chrono::ceil<std::chrono::milliseconds>(Seconds(timeout.seconds()) +
                                                             std::chrono::nanoseconds(timeout.nanos()));
  if (length.count() == 0) length = kDefaultTimeout;
  std::vector<std::string> flags = {fmt::format("--timeout={}ms", length.count())};
  if (wait) flags.emplace_back("--wait");
  return flags;
}

Outcome RunAttempt(Context& context, const Caller& caller, const ReleaseKey& key, const HelmProgram& helm,
                   HelmCall call, Execution& execution, int rollback_to, const EngineFields& fields) {
  if (absl::Status read = context.inventory.Refresh(key); !read.ok()) return {read};
  const ReleaseSnapshot snapshot = context.inventory.Get(key);
  const Revision* newest = snapshot.release->Newest();
  const core::Attempt attempt{.revision = newest == nullptr ? 1 : newest->record.revision + 1,
                              .rollback_to = rollback_to,
                              .operation = execution.id(),
                              .started = Now()};
  const absl::Status saved = execution.Checkpoint({{"revision", attempt.revision},
                                                   {"rollbackTo", rollback_to},
                                                   {"operation", attempt.operation},
                                                   {"fieldManager", fields.manager},
                                                   {"started", attempt.started.time_since_epoch().count()}});
  if (!saved.ok()) return {saved};
  if (execution.stop().stop_requested()) return {absl::CancelledError("cancelled before Helm started")};

  call.flags.push_back("--namespace=" + key.ns);
  if (rollback_to == 0) call.flags.push_back(fmt::format("--labels={}={}", kOperationLabel, execution.id()));
  call.client = &caller.client;
  call.stop = execution.stop();
  call.changes = true;
  execution.Say(fmt::format("Helm is making revision {}", attempt.revision));
  absl::Status status;
  if (!fields.manager.empty())
    status =
        HandFieldsOver(caller.client, *context.discovery.Get(), fields.objects, fields.manager, kHelmManager);
  if (status.ok()) status = Failure(helm.Run(call).status());

  const auto own = Settlement(context, caller, key, attempt, fields).Settle(execution);
  if (!own.ok()) execution.Say("cannot read what Helm left: " + Message(own.status()));
  const bool made = own.ok() && own->has_value();
  // Helm can finish between a request to stop and its signal.
  if (made && (*own)->status == HelmStatus::kDeployed) return {absl::OkStatus(), attempt.revision};
  return {status, made ? attempt.revision : 0};
}

std::unique_ptr<Action> MakeHelmSequel(Context& context, const Caller& caller, ReleaseKey key,
                                       const json& checkpoint) {
  const core::Attempt attempt{.revision = static_cast<int>(Number(checkpoint, "/revision")),
                              .rollback_to = static_cast<int>(Number(checkpoint, "/rollbackTo")),
                              .operation = Text(checkpoint, "/operation"),
                              .started = Time(Seconds(Number(checkpoint, "/started")))};
  if (attempt.revision == 0) return nullptr;
  return std::make_unique<Settlement>(context, caller, std::move(key), attempt,
                                      EngineFields{Text(checkpoint, "/fieldManager")});
}

}  // namespace belay::operations
