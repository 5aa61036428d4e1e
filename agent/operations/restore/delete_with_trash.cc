#include "agent/operations/restore/delete_with_trash.h"

#include "agent/base/status.h"
#include "agent/core/restore.h"
#include "agent/core/teardown.h"
#include "agent/operations/restore/erasure.h"
#include "agent/operations/restore/trash_view.h"
#include "agent/trash/controller.h"
#include "agent/trash/volume_marks.h"

namespace belay::operations {
namespace {

// The operation as the teardown sees it. Its checkpoints carry the volumes to purge along, and its report
// waits.
class PurgingExecution final : public Execution {
 public:
  PurgingExecution(Execution& execution, json purged) : execution_(execution), purged_(std::move(purged)) {}

  std::string id() const override { return execution_.id(); }
  std::stop_token stop() const override { return execution_.stop(); }
  void Say(std::string message) override { execution_.Say(std::move(message)); }
  absl::Status Checkpoint(json state) override {
    state["purged"] = purged_;
    return execution_.Checkpoint(std::move(state));
  }
  void SetResult(std::string result) override { execution_.SetResult(std::move(result)); }
  void SetTeardown(v1::TeardownReport given) override { report = std::move(given); }

  std::optional<v1::TeardownReport> report;

 private:
  Execution& execution_;
  const json purged_;
};

class DeleteWithTrash final : public ReleaseAction<v1::DeleteSpec> {
 public:
  DeleteWithTrash(Context& context, const Caller& caller, ReleaseKey key, const v1::DeleteSpec& spec,
                  std::unique_ptr<Action> teardown, const json& checkpoint)
      : ReleaseAction(context, caller, std::move(key), spec),
        teardown_(std::move(teardown)),
        purges_(spec.purge() && !spec.from_hook()),
        resumed_(!checkpoint.is_null()),
        purged_(Texts(checkpoint, "/purged")) {}

  absl::StatusOr<v1::Plan> Plan() override {
    BELAY_ASSIGN_OR_RETURN(v1::Plan plan, teardown_->Plan());
    tears_down_ = !plan.steps().empty();
    if (plan.has_refusal()) return plan;
    // The plan goes by the volumes' marks. If one may be missing, nothing goes until it has been set.
    if (KeepsTrash(context_) && context_.trash->InForce().ok())
      promises_trash_ = !context_.trash->volumes()->Settle(key_).ok();
    std::set<std::string> described;
    if (purges_) {
      BELAY_ASSIGN_OR_RETURN(const auto items, ReadTrash(context_, caller_, key_));
      for (const core::TrashItem& item : items) {
        if (resumed_ && !Contains(purged_, item.entry.name)) continue;
        BELAY_RETURN_IF_ERROR(DescribeErasure(context_, caller_, item, plan));
        described.insert(item.entry.name);
        if (!IsKeptByMark(item)) purged_.push_back(item.entry.name);
      }
      BELAY_ASSIGN_OR_RETURN(forgets_, MayForget(context_, caller_, key_, plan));
    }
    auto& changes = *plan.mutable_changes();
    const auto is_repeated = [&](const v1::ObjectChange& change) {
      return FollowsClaim(change) && described.contains(change.object().name());
    };
    changes.erase(std::remove_if(changes.begin(), changes.end(), is_repeated), changes.end());
    for (v1::ObjectChange& change : changes) {
      if (FollowsClaim(change)) Describe(change);
    }
    if (purges_ && !purged_.empty())
      AddStep(plan, "empty the release's trash", "its volumes are erased, and nothing can bring them back");
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    if (const absl::Status settled = KeepsTrash(context_) ? context_.trash->Settle(key_) : absl::OkStatus();
        !settled.ok()) {
      // Too many instances of a CRD to copy, which the plan has listed for deletion.
      if (!purges_ && !absl::IsResourceExhausted(settled) && promises_trash_)
        return WithContext(settled, "cannot make the trash ready, so nothing was removed");
      execution.Say("a restore may be incomplete: " + Message(settled));
    }
    PurgingExecution inner(execution, purged_);
    absl::Status status = tears_down_ ? teardown_->Run(inner) : absl::OkStatus();
    if (status.ok() && purges_) status = Purge(execution);
    if (!inner.report) return status;
    for (v1::TeardownReport::Remaining& kept : *inner.report->mutable_kept()) {
      const bool unread = kept.why() == teardown::kUnreadVolume;
      if (!unread && kept.why() != teardown::kNotYetReclaimed && kept.why() != teardown::kHeldForTrash)
        continue;
      if (const std::optional<VolumeMark> mark = MarkOf(kept.object().name())) {
        kept.set_why("it is in the trash. To bring it back, run: " + core::RestoreCommand(mark->release));
      } else if (!unread) {
        kept.set_why(teardown::kNotYetReclaimed);
      }
    }
    execution.SetTeardown(*std::move(inner.report));
    return status;
  }

 private:
  static bool FollowsClaim(const v1::ObjectChange& change) {
    const std::string& why = change.why();
    return why == teardown::kReclaimed || why == teardown::kNotYetReclaimed ||
           why == teardown::kHeldForTrash || why == teardown::kUnreadVolume;
  }

  // Empty unless the trash has the volume, or would catch it.
  std::optional<VolumeMark> MarkOf(const std::string& name) const {
    const std::optional<Volume> volume = trash::ReadVolume(context_.client, name).value_or(std::nullopt);
    if (!volume || volume->label == TrashLabel::kNone || volume->label > TrashLabel::kTrashed)
      return std::nullopt;
    const bool held = KeepsTrash(context_) ? context_.trash->InForce().ok()
                                           : trash::ProbeHold(context_.client).value_or(false);
    return held || volume->retained() ? std::optional(volume->mark) : std::nullopt;
  }

  void Describe(v1::ObjectChange& change) {
    if (purges_) {
      if (change.why() == teardown::kUnreadVolume && !KeepsTrash(context_)) return;
      if (!resumed_) purged_.push_back(change.object().name());
      change.set_kind(v1::ObjectChange::KIND_REMOVED);
      return change.set_why(teardown::kReclaimed);
    }
    const Seconds retention = MarkOf(change.object().name()).value_or(VolumeMark()).retention;
    if (retention == Seconds()) return;
    promises_trash_ = true;
    change.set_kind(v1::ObjectChange::KIND_KEPT);
    change.set_why(change.why() == teardown::kNotYetReclaimed
                       ? "it is in the trash; --purge erases it now"
                       : fmt::format("it goes to the trash, and is erased after {}; --purge erases it now",
                                     FormatDuration(retention)));
  }

  absl::Status Purge(Execution& execution) {
    BELAY_ASSIGN_OR_RETURN(const auto items, ReadTrash(context_, caller_, key_));
    for (const core::TrashItem& item : items) {
      if (Contains(purged_, item.entry.name) && !IsKeptByMark(item))
        BELAY_RETURN_IF_ERROR(Erase(context_, caller_, item, execution));
    }
    if (KeepsTrash(context_)) context_.trash->Settle(key_, {}).IgnoreError();
    if (forgets_) ForgetCopies(context_, key_);
    if (!tears_down_) execution.SetResult(fmt::format("the trash of {} is empty", key_));
    return absl::OkStatus();
  }

  const std::unique_ptr<Action> teardown_;
  const bool purges_;
  const bool resumed_;
  std::vector<std::string> purged_;  // The volumes that the confirmed plan listed.
  bool tears_down_ = false;
  bool forgets_ = false;
  bool promises_trash_ = false;
};

}  // namespace

std::unique_ptr<Action> WithTrash(Context& context, const Caller& caller, ReleaseKey key,
                                  const v1::DeleteSpec& spec, std::unique_ptr<Action> teardown,
                                  const json& checkpoint) {
  return std::make_unique<DeleteWithTrash>(context, caller, std::move(key), spec, std::move(teardown),
                                           checkpoint);
}

}  // namespace belay::operations
