#include "agent/operations/restore/erasure.h"

#include "agent/base/status.h"
#include "agent/core/restore.h"
#include "agent/operations/restore/trash_view.h"
#include "agent/trash/controller.h"
#include "agent/trash/volume_marks.h"

namespace belay::operations {
namespace {

// It takes what deleting the claim took.
absl::Status RequireErasing(const Context& context, const Caller& caller, const core::TrashItem& item) {
  const std::string& ns = item.entry.claim.ref.ns;
  if (!KeepsTrash(context)) return Require(context, caller, {"patch", "", "persistentvolumes"});
  BELAY_ASSIGN_OR_RETURN(const bool same, IsSameNamespace(context, ns, item.entry.namespace_uid));
  if (!same) return RequireClusterWide(context, caller, ns);
  BELAY_RETURN_IF_ERROR(Require(context, caller, {"delete", "", "persistentvolumeclaims", ns}));
  return Require(context, caller, {"create", "belay.dev", "deletepermits", item.release.ns});
}

// A yes given while a claim has the volume would outlast that claim, and cover what it goes on to write.
absl::Status RequireUnclaimed(const Context& context, const core::TrashItem& item) {
  if (!item.volume || item.volume->claim.uid == item.entry.claim.uid) return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(const auto claim, trash::ReadClaimState(context.client, *item.volume));
  if (claim == core::VolumeFacts::Claim::kGone) return absl::OkStatus();
  return Refusal(
      v1::REASON_DATA_AT_RISK, "the volume {} has been given to {}, so it is not erased{}", item.entry.name,
      item.volume->claim.ref,
      item.entry.wanted ? ". To finish the restore, run: " + core::RestoreCommand(item.release) : "");
}

std::string WhyNotErased(const core::TrashItem& item) {
  if (!item.volume) return "someone has deleted it";
  if (item.volume->own_policy() == "Retain") return "its own reclaim policy is Retain";
  return item.shared_with.empty() ? "" : fmt::format("the volume {} has the same disk", item.shared_with);
}

}  // namespace

bool KeepsTrash(const Context& context) { return context.trash != nullptr && context.trash->enabled(); }

absl::Status DescribeErasure(const Context& context, const Caller& caller, const core::TrashItem& item,
                             v1::Plan& plan) {
  const ObjectRef ref = VolumeRef(item.entry.name);
  if (IsKeptByMark(item)) {
    AddChange(plan, ref, v1::ObjectChange::KIND_KEPT, true, "it is marked helm.sh/resource-policy=keep");
    return absl::OkStatus();
  }
  BELAY_RETURN_IF_ERROR(RequireErasing(context, caller, item));
  BELAY_RETURN_IF_ERROR(RequireUnclaimed(context, item));
  if (item.entry.wanted)
    plan.add_warnings(
        fmt::format("A restore that has not finished is to bind the volume {}.", item.entry.name));
  Pin(plan, item.entry.uid + item.entry.claim.uid + (item.volume ? item.volume->claim.uid : ""));
  if (const std::string why = WhyNotErased(item); !why.empty()) {
    AddChange(plan, ref, v1::ObjectChange::KIND_KEPT, true, "it only leaves the trash, since " + why);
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
    return trash::Free(caller.client, volume, item).status();
  });
}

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

}  // namespace belay::operations
