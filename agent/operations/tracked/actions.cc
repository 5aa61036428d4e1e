

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/revise.h"
#include "agent/kube/object.h"
#include "agent/operations/apply/preflight.h"
#include "agent/operations/teardown/let_go.h"
#include "agent/operations/tracked/tracked.h"

namespace belay::operations {
namespace {

constexpr Seconds kDefaultTimeout = std::chrono::minutes(5);
constexpr Seconds kPollInterval{1};

// Adds to `plan` the data objects that the engine would prune if `next` were all that it listed, and a
// refusal unless someone has permitted that.
absl::Status CheckDrops(Context& context, const ReleaseSnapshot& snapshot, const std::vector<ObjectRef>& next,
                        v1::Plan& plan) {
  const Release& release = *snapshot.release;
  const runtime::Tracker* tracker = context.inventory.TrackerOf(release);
  const teardown::Reader reader(context.client, context.discovery.Get());
  // The verdict that matters is the one on a prune, whatever else the engine is doing.
  ReleaseSnapshot pruning = snapshot;
  pruning.desired.intent = Intent::kWanted;
  core::RefusedUninstalls none;
  Denial drop{.reason = Denial::Reason::kDropsData,
              .release = release.key,
              .keep_label = release.tracking->keep_label,
              .keep_annotation = release.tracking->keep_annotation};
  for (const DataObject& data : release.ledger.data) {
    const ObjectRef& ref = data.ref;
    if (std::ranges::any_of(next, [&](const ObjectRef& kept) { return SameObject(kept, ref); })) continue;
    BELAY_ASSIGN_OR_RETURN(const json object, reader.Get(ref));
    const Marks marks = tracker->ReadMarks(*release.tracking, object, ref.group_kind());
    const LiveObject live = kube::ToLiveObject(object, ref.group_kind());
    if (!marks.own || marks.never_pruned || !live.owners.empty()) continue;
    AddChange(plan, ref, v1::ObjectChange::KIND_REMOVED, /*data=*/true);
    const core::Verdict verdict =
        core::AdmitObject(pruning, {}, {.object = live, .cascading = true, .marks = marks}, none);
    if (!verdict.denial) continue;
    drop.objects.push_back({.ref = ref});
    Append(drop.kept, verdict.denial->kept);
  }
  if (!drop.objects.empty()) Refuse(plan, Refusal(v1::REASON_DATA_AT_RISK, GroundsOf(drop)));
  return absl::OkStatus();
}

class Rollback final : public ReleaseAction<v1::RollbackSpec> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    if (spec_.revision() < 0) return InvalidArgument("a revision cannot be negative");
    BELAY_ASSIGN_OR_RETURN(snapshot_, ReadKnown(context_, key_));
    const Release& release = *snapshot_.release;
    if (!release.tracking)
      return Refusal(v1::REASON_PLAN_CHANGED, "Helm has installed a release of its name");
    const ObjectRef& source = release.tracking->source.ref;
    if (!release.HasRecords())
      return Refusal(v1::REASON_ENGINE_DISAGREES,
                     "its " + source.kind + " is gone, and nothing else can sync it");
    tracker_ = context_.inventory.TrackerOf(release);
    BELAY_RETURN_IF_ERROR(Require(context_, caller_,
                                  {"patch", source.group, tracker_->terms().plural, source.ns, source.name}));
    v1::Plan plan;
    plan.set_summary("roll back " + ToString(key_));
    const core::RollbackTarget target = core::ChooseRollback(release, spec_.revision(), {});
    if (target.revision == nullptr) return Refuse(plan, Refusal(v1::REASON_NO_GOOD_REVISION, target.refusal));
    const Record& record = target.revision->record;
    plan.set_summary(fmt::format("roll back {} to revision {} ({})", key_, record.revision, ChartOf(record)));
    BELAY_ASSIGN_OR_RETURN(const Content content, ReadContent(context_, *target.revision));
    BELAY_ASSIGN_OR_RETURN(source_, ParseJson(content.values));
    const absl::Status asked = Request(true);
    if (absl::IsFailedPrecondition(asked))
      return Refuse(plan, Refusal(v1::REASON_ENGINE_DISAGREES, Message(asked)));
    BELAY_RETURN_IF_ERROR(asked);
    BELAY_RETURN_IF_ERROR(Weigh(record, content, plan));
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    BELAY_RETURN_IF_ERROR(Request(false));
    const std::string& engine = snapshot_.desired.engine;
    execution.SetResult(fmt::format("{} has been asked to sync; to follow it, run: belay status {} -n {}",
                                    engine, key_.name, key_.ns));
    if (!spec_.wait()) return absl::OkStatus();

    const int before = snapshot_.release->revisions.back().record.revision;
    const Time deadline =
        Now() + (spec_.timeout().seconds() > 0 ? Seconds(spec_.timeout().seconds()) : kDefaultTimeout);
    for (bool ended = false, prompted = false; Now() < deadline;) {
      if (!Pause(kPollInterval, execution.stop()))
        return absl::CancelledError("stopped waiting; the sync goes on");
      BELAY_ASSIGN_OR_RETURN(const ReleaseSnapshot now, ReadKnown(context_, key_));
      if (const Revision* good = now.release->LastGood(); good != nullptr && good->record.revision > before) {
        execution.SetResult(fmt::format("revision {} is synced and healthy", good->record.revision));
        return absl::OkStatus();
      }
      if (now.desired.working) continue;
      if (now.desired.gave_up) return absl::AbortedError(now.desired.why);
      // A look in the same second as the sync may have come before it, and the next is minutes away.
      if (std::exchange(ended, true) && !std::exchange(prompted, true))
        tracker_->Prompt(*snapshot_.release->tracking, false).IgnoreError();
    }
    return absl::DeadlineExceededError("it was not synced and healthy in time");
  }

 private:
  absl::Status Request(bool dry_run) const {
    return tracker_->RequestSync(*snapshot_.release->tracking, source_, caller_.client, caller_.name,
                                 dry_run);
  }

  absl::Status Weigh(const Record& target, const Content& content, v1::Plan& plan) const {
    const Revision& newest = snapshot_.release->revisions.back();
    const auto next = Transformed(content.objects, [](const auto& entry) { return entry.first; });
    BELAY_RETURN_IF_ERROR(CheckDrops(context_, snapshot_, next, plan));
    plan.clear_changes();
    BELAY_ASSIGN_OR_RETURN(const Content present, ReadContent(context_, newest));
    for (v1::ObjectChange& change : Compare(present.objects, content.objects))
      *plan.add_changes() = std::move(change);
    if (plan.has_refusal()) return absl::OkStatus();

    if (newest.record.app_version != target.app_version && !spec_.allow_app_version_change()) {
      Refuse(plan, Refusal(v1::REASON_APP_VERSION_CHANGE,
                           "the rollback goes from app version \"{}\" to \"{}\", and much software cannot "
                           "read data that another version has changed",
                           newest.record.app_version, target.app_version));
      return absl::OkStatus();
    }
    AddStep(plan,
            fmt::format("ask {} to sync {} to {}", snapshot_.desired.engine, snapshot_.desired.source,
                        target.chart_version),
            "it prunes, and runs no hooks");
    plan.add_warnings("The " + snapshot_.release->tracking->source.ref.kind +
                      "'s spec stays as it is, so it will show as OutOfSync until its source is reverted.");
    return absl::OkStatus();
  }

  ReleaseSnapshot snapshot_;
  const runtime::Tracker* tracker_ = nullptr;
  json source_;
};

// A plan that is complete when it is made, and has no steps.
class Answer final : public Action {
 public:
  explicit Answer(std::function<absl::StatusOr<v1::Plan>()> make) : make_(std::move(make)) {}

  absl::StatusOr<v1::Plan> Plan() override { return make_(); }
  absl::Status Run(Execution& /*execution*/) override { return absl::OkStatus(); }

 private:
  const std::function<absl::StatusOr<v1::Plan>()> make_;
};

std::unique_ptr<Action> Decline(const ReleaseKey& key, const std::string& why) {
  return std::make_unique<Answer>([=] { return LeaveToEngine(key, why); });
}

absl::StatusOr<v1::Plan> CheckRender(Context& context, const ReleaseKey& key, const v1::RenderSpec& spec) {
  v1::Plan plan;
  plan.set_summary("sync a render of " + ToString(key));
  BELAY_RETURN_IF_ERROR(context.inventory.Refresh(key));
  const ReleaseSnapshot snapshot = context.inventory.Get(key);
  const std::optional<Tracking>& tracking = snapshot.release->tracking;
  if (!tracking) return plan;
  if (tracking->renders > 1) {
    plan.add_warnings("The " + tracking->source.ref.kind +
                      " has several sources, so one render cannot show what a sync would prune.");
    return plan;
  }
  BELAY_RETURN_IF_ERROR(CheckDrops(context, snapshot, Transformed(spec.objects(), FromProto), plan));
  return plan;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Action>> MakeTrackedAction(Context& context, const Caller& caller,
                                                          const ReleaseKey& key,
                                                          const v1::PlanRequest& request) {
  const std::shared_ptr<const Release> release = context.inventory.Known(key);
  const std::string source = release->tracking ? ToString(release->tracking->source.ref) : ToString(key);
  if (request.has_rollback() && !caller.automatic)
    return std::make_unique<Rollback>(context, caller, key, request.rollback());
  if (request.let_go().has_to()) {
    return Decline(key, source +
                            " tracks its objects by marks of its own, and --to rewrites only Helm's. Hand "
                            "them over in its engine");
  }
  if (request.has_let_go() && !release->HasRecords())
    return MakeLetGo(context, caller, key, request.let_go());
  const runtime::Tracker* tracker = context.inventory.TrackerOf(*release);
  if (request.has_let_go() && tracker != nullptr && !tracker->SetAsidePatch().is_null())
    return MakeSetAside(context, caller, key, request.let_go());
  if (request.has_let_go())
    return Decline(
        key, source + " still exists. To leave its objects running, remove its finalizers and delete it");
  return Decline(key, fmt::format("the name belongs to {}, which has no Helm records. Change it in {}",
                                  source, context.inventory.Get(key).desired.engine));
}

absl::StatusOr<std::unique_ptr<Action>> MakeRenderCheck(Context& context, const Caller& caller,
                                                        const ReleaseKey& key, const v1::RenderSpec& spec) {
  const runtime::Tracker* owner = context.inventory.TrackerOf(*context.inventory.Known(key));
  absl::Status allowed = FailedPrecondition("no engine tracks objects");
  for (const runtime::Tracker* tracker : context.inventory.trackers()) {
    if (allowed.ok() || (owner != nullptr && tracker != owner)) continue;
    allowed = Require(context, caller,
                      {"get", tracker->terms().kind.group, tracker->terms().plural, key.ns, key.name});
  }
  BELAY_RETURN_IF_ERROR(allowed);
  return std::make_unique<Answer>([&context, key, &spec] { return CheckRender(context, key, spec); });
}

}  // namespace belay::operations
