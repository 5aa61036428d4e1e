#include "agent/operations/restore/garbage.h"

#include "agent/base/status.h"
#include "agent/kube/object.h"

namespace belay::operations::restore {

absl::StatusOr<std::vector<LiveObject>> FindGarbage(const Context& context, const Draft& draft) {
  const std::shared_ptr<const LiveData> live = context.inventory.live_data();
  std::map<std::string, bool> exists;  // By an owner's UID.
  std::vector<LiveObject> garbage;
  for (const auto& [ref, uid] : draft.owned_claims) {
    const Claim* claim = live->FindClaim(ref);
    if (claim == nullptr || claim->uid != uid || claim->terminating || claim->owners.empty()) continue;
    for (const OwnerRef& owner : claim->owners) {
      if (exists.contains(owner.uid)) continue;
      BELAY_ASSIGN_OR_RETURN(const std::optional<LiveObject> found,
                             kube::ReadLiveObject(context.client, *context.discovery.Get(), owner.ref));
      exists[owner.uid] = found && found->uid == owner.uid && !found->terminating;
    }
    // A Pod owns a claim only in order to take it along.
    const auto has_claim = [&](const OwnerRef& owner) { return exists[owner.uid] || IsPod(owner.ref); };
    if (std::ranges::none_of(claim->owners, has_claim)) garbage.push_back({.ref = ref, .uid = uid});
  }
  return garbage;
}

absl::Status KeepGarbage(Context& context, const Writer& writer, const ReleaseKey& key,
                         const LiveObject& claim) {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, writer.TargetOf(claim.ref));
  context.inventory.ChangeTrash(key, core::trash_change::Orphan{{claim.ref, claim.uid}});
  const absl::StatusOr<json> kept =
      writer.client().MergePatch(target, {{"metadata", {{"uid", claim.uid}, {"ownerReferences", nullptr}}}});
  BELAY_RETURN_IF_ERROR(WithContext(IgnoreNotFound(kept.status()), "cannot keep " + ToString(claim.ref)));
  if (kept.ok() && Text(*kept, "/metadata/deletionTimestamp").empty()) return absl::OkStatus();
  return Refusal(v1::REASON_PLAN_CHANGED,
                 "{} has just been deleted, and its volume goes to the trash. Run the restore again",
                 claim.ref);
}

}  // namespace belay::operations::restore
