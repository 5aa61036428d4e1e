// Relabels a tracked release's objects, so that its engine finishes its removal without finding them.
#include "agent/base/status.h"
#include "agent/core/holds.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/tracked/tracked.h"

namespace belay::operations {
namespace {

class SetAside final : public ReleaseAction<v1::LetGoSpec> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    BELAY_ASSIGN_OR_RETURN(const ReleaseSnapshot snapshot, ReadKnown(context_, key_));
    const Release& release = *snapshot.release;
    tracker_ = context_.inventory.TrackerOf(release);
    if (tracker_ == nullptr || (caller_.automatic && !core::IsRemovingByTheWay(snapshot)))
      return Refusal(v1::REASON_PLAN_CHANGED, "its engine is no longer removing it");
    const std::string& engine = snapshot.desired.engine;
    v1::Plan plan;
    plan.set_summary(
        fmt::format("let go of {}: {} no longer finds its objects, and they go on running", key_, engine));
    BELAY_RETURN_IF_ERROR(context_.discovery.Refresh());
    const teardown::Reader reader(caller_.client, context_.discovery.Get());
    for (const ManifestObject& listed : release.tracking->objects) {
      const ObjectRef& ref = listed.ref;
      BELAY_ASSIGN_OR_RETURN(const json object, reader.Get(ref));
      const Marks marks = tracker_->ReadMarks(*release.tracking, object, ref.group_kind());
      if (!marks.tracked || marks.never_pruned) continue;
      BELAY_ASSIGN_OR_RETURN(const kube::Target target, reader.TargetOf(ref));
      BELAY_RETURN_IF_ERROR(
          Require(context_, caller_, {"patch", ref.group, target.plural, target.ns, ref.name}));
      AddChange(plan, ref, v1::ObjectChange::KIND_CHANGED, release.FindData(ref) != nullptr,
                "one label changes");
      objects_.emplace_back(target, Text(object, "/metadata/uid"));
      Pin(plan, objects_.back().second);
    }
    if (!objects_.empty()) AddStep(plan, "relabel its objects", "their data stays guarded");
    if (snapshot.desired.intent == Intent::kWanted)
      plan.add_warnings(engine + " still wants them, and takes them up again when it next deploys them.");
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    BELAY_RETURN_IF_ERROR(context_.inventory.Decide(
        key_, EventOf(key_, caller_, event_kind::kRepair, "set its objects aside", spec_.reason())));
    for (const auto& [target, uid] : objects_) {
      json patch = tracker_->SetAsidePatch();
      patch["metadata"]["uid"] = uid;
      BELAY_RETURN_IF_ERROR(IgnoreNotFound(caller_.client.MergePatch(target, patch).status()));
    }
    execution.SetResult(fmt::format("the objects of {} stay", key_));
    return absl::OkStatus();
  }

 private:
  const runtime::Tracker* tracker_ = nullptr;
  std::vector<std::pair<kube::Target, std::string>> objects_;  // With their UIDs.
};

}  // namespace

std::unique_ptr<Action> MakeSetAside(Context& context, const Caller& caller, const ReleaseKey& key,
                                     const v1::LetGoSpec& spec) {
  return std::make_unique<SetAside>(context, caller, key, spec);
}

}  // namespace belay::operations
