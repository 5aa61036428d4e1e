#include "agent/operations/restore/empty_trash.h"

#include "agent/base/status.h"
#include "agent/core/restore.h"
#include "agent/operations/restore/erasure.h"
#include "agent/operations/restore/trash_view.h"
#include "agent/trash/controller.h"

namespace belay::operations {
namespace {

bool HasCopiesOfLosses(const Context& context, const ReleaseKey& key) {
  const std::shared_ptr<const Release> release = context.inventory.Known(key);
  return KeepsTrash(context) && std::ranges::any_of(release->trash.copies, [](const Copy& copy) {
           return copy.until != 0 || copy.gone_at != 0;
         });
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
      if (items_.empty()) {
        BELAY_RETURN_IF_ERROR(RequireForgetting(context_, caller_, key_));
        forgets_ = true;
      } else {
        BELAY_ASSIGN_OR_RETURN(forgets_, MayForget(context_, caller_, key_, plan));
      }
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

}  // namespace

std::unique_ptr<Action> MakeEmptyTrash(Context& context, const Caller& caller, ReleaseKey key,
                                       const v1::EmptyTrashSpec& spec) {
  return std::make_unique<EmptyTrash>(context, caller, std::move(key), spec);
}

}  // namespace belay::operations
