#include "agent/operations/restore/empty_trash.h"

#include "agent/base/status.h"
#include "agent/core/restore.h"
#include "agent/core/teardown.h"
#include "agent/operations/restore/trash_view.h"
#include "agent/trash/controller.h"
#include "agent/trash/volume_marks.h"

namespace belay::operations {
namespace {

ObjectRef VolumeRef(const std::string& name) { return {"", "PersistentVolume", "", name}; }
bool KeepsTrash(const Context& context) { return context.trash != nullptr && context.trash->enabled(); }
bool IsKeptByMark(const core::TrashItem& item) { return item.volume && item.volume->keep; }

// It takes what deleting the claim took.
absl::Status RequireErasing(const Context& context, const Caller& caller, const core::TrashItem& item) {
  const std::string& ns = item.entry.claim.ref.ns;
  if (!KeepsTrash(context)) return Require(context, caller, {"patch", "", "persistentvolumes"});
  BELAY_ASSIGN_OR_RETURN(const bool same, IsSameNamespace(context, ns, item.entry.namespace_uid));
  if (!same) return RequireClusterWide(context, caller, ns);
  BELAY_RETURN_IF_ERROR(Require(context, caller, {"delete", "", "persistentvolumeclaims", ns}));
  return Require(context, caller, {"create", "belay.dev", "deletepermits", item.release.ns});
}

absl::Status DescribeErasure(const Context& context, const Caller& caller, const core::TrashItem& item,
                             v1::Plan& plan) {
  const ObjectRef ref = VolumeRef(item.entry.name);
  if (IsKeptByMark(item)) {
    AddChange(plan, ref, v1::ObjectChange::KIND_KEPT, true, "it is marked helm.sh/resource-policy=keep");
    return absl::OkStatus();
  }
  BELAY_RETURN_IF_ERROR(RequireErasing(context, caller, item));
  // A yes for it would outlast that claim, and whatever is written to the disk meanwhile.
  if (item.entry.wanted && item.volume && !item.volume->claim.uid.empty() &&
      item.volume->claim.uid != item.entry.claim.uid) {
    return Refusal(v1::REASON_DATA_AT_RISK, "a restore has given the volume {} to {}. To finish it, run: {}",
                   item.entry.name, item.volume->claim.ref, core::RestoreCommand(item.release));
  }
  if (item.entry.wanted)
    plan.add_warnings(
        fmt::format("A restore that has not finished is to bind the volume {}.", item.entry.name));
  Pin(plan, item.entry.uid + item.entry.claim.uid + (item.volume ? item.volume->claim.uid : ""));
  if (!item.volume || item.volume->own_policy() == "Retain") {
    AddChange(plan, ref, v1::ObjectChange::KIND_KEPT, true,
              fmt::format("it only leaves the trash, since {}",
                          item.volume ? "its own reclaim policy is Retain" : "someone has deleted it"));
  } else {
    AddChange(plan, ref, v1::ObjectChange::KIND_REMOVED, true,
              fmt::format("its {} from {} is erased for good", item.entry.size, item.entry.claim.ref));
  }
  return absl::OkStatus();
}

absl::Status Erase(Context& context, const Caller& caller, const core::TrashItem& item,
                   Execution& execution) {
  if (execution.stop().stop_requested())
    return absl::CancelledError("stopped before the volume " + item.entry.name);
  execution.Say("free the volume " + item.entry.name);
  if (KeepsTrash(context)) return context.trash->volumes()->Empty(item, caller.name);
  return trash::FreeAsPlanned(caller.client, item, [&](const Volume& volume) {
    return trash::Free(caller.client, volume, item.entry.claim).status();
  });
}

bool HasCopiesOfLosses(const Context& context, const ReleaseKey& key) {
  const std::shared_ptr<const Release> release = context.inventory.Known(key);
  return KeepsTrash(context) && std::ranges::any_of(release->trash.copies, [](const Copy& copy) {
           return copy.until != 0 || copy.gone_at != 0;
         });
}

// The copies may be all that is left of an earlier tenant's Secrets and resources.
absl::Status RequireForgetting(const Context& context, const Caller& caller, const ReleaseKey& key) {
  const std::shared_ptr<const Release> release = context.inventory.Known(key);
  std::set<std::pair<std::string, std::string>> namespaces;
  for (const Copy& copy : release->trash.copies) {
    if (copy.role == Copy::Role::kNamespace) namespaces.emplace(copy.ref.name, copy.uid);
  }
  for (const auto& [name, uid] : namespaces) {
    BELAY_ASSIGN_OR_RETURN(const bool same, IsSameNamespace(context, name, uid));
    if (!same) return RequireClusterWide(context, caller, name);
  }
  return absl::OkStatus();
}

// Returns whether the caller may drop the copies, and warns if not. The volumes do not wait for that right.
absl::StatusOr<bool> MayForget(const Context& context, const Caller& caller, const ReleaseKey& key,
                               v1::Plan& plan) {
  const absl::Status allowed = RequireForgetting(context, caller, key);
  if (!absl::IsPermissionDenied(allowed)) {
    BELAY_RETURN_IF_ERROR(allowed);
    return true;
  }
  plan.add_warnings(fmt::format("The journal's copies stay: {}.", Message(allowed)));
  return false;
}

void ForgetCopies(Context& context, const ReleaseKey& key) {
  if (KeepsTrash(context) && context.inventory.Known(key)->trash.volumes.empty())
    context.inventory.ChangeTrash(key, core::trash_change::Empty{});
}

class EmptyTrash final : public ReleaseAction<v1::EmptyTrashSpec> {
 public:
  using ReleaseAction::ReleaseAction;

  absl::StatusOr<v1::Plan> Plan() override {
    // Just after a loss the copies are behind, and would change the plan once it has been shown.
    if (KeepsTrash(context_)) context_.trash->Settle(key_, {}).IgnoreError();
    BELAY_ASSIGN_OR_RETURN(items_, ReadTrash(context_, caller_, key_));
    const std::vector<ObjectRef> named = Transformed(spec_.objects(), FromProto);
    const auto names = [](const ObjectRef& ref, const core::TrashItem& item) {
      return core::IsNamed(ref, item.entry.claim.ref) || core::IsNamed(ref, VolumeRef(item.entry.name));
    };
    for (const ObjectRef& ref : named) {
      if (std::ranges::none_of(items_, std::bind_front(names, ref)))
        return NotFound("the trash of {} has nothing of {}", key_, ref);
    }
    std::erase_if(items_, [&](const core::TrashItem& item) {
      return !named.empty() &&
             std::ranges::none_of(named, [&](const ObjectRef& ref) { return names(ref, item); });
    });
    v1::Plan plan;
    plan.set_summary(
        fmt::format("{} the trash of {}", named.empty() ? "empty" : "take volumes out of", key_));
    for (const core::TrashItem& item : items_)
      BELAY_RETURN_IF_ERROR(DescribeErasure(context_, caller_, item, plan));
    std::erase_if(items_, IsKeptByMark);
    if (!items_.empty())
      AddStep(plan, "give each volume its reclaim policy back",
              "unless that is Retain, its provisioner then erases it, and nothing can bring it back");
    if (named.empty() && HasCopiesOfLosses(context_, key_)) {
      BELAY_RETURN_IF_ERROR(Require(context_, caller_, {"create", "belay.dev", "deletepermits", key_.ns}));
      if (items_.empty()) BELAY_RETURN_IF_ERROR(RequireForgetting(context_, caller_, key_));
      BELAY_ASSIGN_OR_RETURN(forgets_, MayForget(context_, caller_, key_, plan));
    }
    if (forgets_)
      AddStep(plan, "drop the journal's copies of the objects that have gone",
              "but for those that a volume in the trash, or a claim that is still there, may need");
    return plan;
  }

  absl::Status Run(Execution& execution) override {
    for (const core::TrashItem& item : items_)
      BELAY_RETURN_IF_ERROR(Erase(context_, caller_, item, execution));
    if (forgets_) ForgetCopies(context_, key_);
    execution.SetResult(
        fmt::format("{} volume{} left the trash", items_.size(), items_.size() == 1 ? " has" : "s have"));
    return absl::OkStatus();
  }

 private:
  std::vector<core::TrashItem> items_;
  bool forgets_ = false;
};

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

std::unique_ptr<Action> MakeEmptyTrash(Context& context, const Caller& caller, ReleaseKey key,
                                       const v1::EmptyTrashSpec& spec) {
  return std::make_unique<EmptyTrash>(context, caller, std::move(key), spec);
}

std::unique_ptr<Action> WithTrash(Context& context, const Caller& caller, ReleaseKey key,
                                  const v1::DeleteSpec& spec, std::unique_ptr<Action> teardown,
                                  const json& checkpoint) {
  return std::make_unique<DeleteWithTrash>(context, caller, std::move(key), spec, std::move(teardown),
                                           checkpoint);
}

}  // namespace belay::operations
