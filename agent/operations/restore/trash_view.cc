#include "agent/operations/restore/trash_view.h"

#include "agent/base/status.h"
#include "agent/runtime/resources.h"
#include "agent/trash/controller.h"
#include "agent/trash/volume_marks.h"

namespace belay::operations {
namespace {

absl::StatusOr<std::vector<core::TrashItem>> ReadLabelled(const kube::Client& client, const ReleaseKey& key) {
  const auto volumes = trash::ListLabelled(client, key);
  BELAY_RETURN_IF_ERROR(
      WithContext(volumes.status(), "with no agent, the trash is read from the PersistentVolumes"));
  const auto claims =
      InParallel(*volumes, [&](const Volume& volume) { return trash::ReadClaimState(client, volume); });
  std::vector<core::TrashItem> items;
  for (std::size_t index = 0; index < volumes->size(); ++index) {
    const Volume& volume = (*volumes)[index];
    BELAY_RETURN_IF_ERROR(claims[index].status());
    const bool lost = volume.label == TrashLabel::kTrashed ||
                      (volume.label == TrashLabel::kMarked && !volume.claim.uid.empty());
    if (!lost || *claims[index] != core::VolumeFacts::Claim::kGone) continue;
    core::TrashItem& item = items.emplace_back(
        core::TrashItem{core::FiledUnder(volume), core::EntryFor(volume, {}, volume.trashed), volume});
    item.entry.inherited = true;
    if (volume.former_policy.empty()) item.volume->former_policy = volume.reclaim_policy;
  }
  if (items.empty()) return items;
  BELAY_ASSIGN_OR_RETURN(const std::vector<Volume> all, trash::ListVolumes(client));
  for (core::TrashItem& item : items) {
    const Volume* sharer =
        FindIf(all, [&](const Volume& other) { return core::NeedsDiskOf(other, *item.volume); });
    if (sharer != nullptr) item.shared_with = sharer->name;
  }
  return items;
}

// The agent may have seen neither a loss nor its volume's change yet.
absl::StatusOr<std::vector<core::TrashItem>> ReadFromAgent(const trash::Controller& controller,
                                                           const ReleaseKey& key) {
  const std::shared_ptr<trash::VolumeReconciler> volumes = controller.volumes();
  if (key.name.empty() || key.ns.empty()) return controller.AllItems();
  BELAY_RETURN_IF_ERROR(volumes->Settle(key));
  return volumes->ItemsOf(key);
}

bool HasAgent(const Context& context) {
  return context.trash != nullptr && context.trash->enabled() && context.trash->volumes()->listed();
}

std::string WhyNotExpiring(const core::TrashItem& item, core::Expiry expiry) {
  switch (expiry) {
    case core::Expiry::kRetained:
      return "its own reclaim policy is Retain";
    case core::Expiry::kKept:
      return "it is marked helm.sh/resource-policy=keep";
    case core::Expiry::kDeleted:
      return "its PersistentVolume has gone, and belay cannot tell whether its disk has";
    case core::Expiry::kInherited:
      return "this journal did not put it here";
    case core::Expiry::kChanged:
      return "someone has changed it";
    case core::Expiry::kShared:
      return fmt::format("the volume {} has the same disk", item.shared_with);
    case core::Expiry::kWanted:
      return "a restore has yet to bind it";
    case core::Expiry::kClockUnsound:
      return "the clock has gone back";
    default:
      return "";
  }
}

}  // namespace

absl::StatusOr<std::vector<core::TrashItem>> ReadTrash(Context& context, const Caller& caller,
                                                       const ReleaseKey& key) {
  BELAY_ASSIGN_OR_RETURN(std::vector<core::TrashItem> all, HasAgent(context)
                                                               ? ReadFromAgent(*context.trash, key)
                                                               : ReadLabelled(context.client, key));
  std::map<std::string, absl::Status> readable;
  const auto may_read = [&](const std::string& ns) -> absl::StatusOr<bool> {
    if (!readable.contains(ns)) readable[ns] = Require(context, caller, ReadRight(ns));
    if (readable[ns].ok() || absl::IsPermissionDenied(readable[ns])) return readable[ns].ok();
    return readable[ns];
  };
  std::vector<core::TrashItem> items;
  for (core::TrashItem& item : all) {
    if ((!key.ns.empty() && item.release.ns != key.ns) ||
        (!key.name.empty() && item.release.name != key.name))
      continue;
    BELAY_ASSIGN_OR_RETURN(bool shown, may_read(""));
    if (!shown) {
      const std::string& ns = item.entry.claim.ref.ns;
      BELAY_ASSIGN_OR_RETURN(const bool reads_release, may_read(item.release.ns));
      BELAY_ASSIGN_OR_RETURN(const bool reads_claim, may_read(ns));
      if (!reads_release || !reads_claim) continue;
      BELAY_ASSIGN_OR_RETURN(shown, IsSameNamespace(context, ns, item.entry.namespace_uid));
    }
    if (shown) items.push_back(std::move(item));
  }
  std::ranges::stable_sort(
      items, {}, [](const core::TrashItem& item) { return std::tie(item.release, item.entry.time); });
  return items;
}

v1::TrashedVolume ToProto(const Context& context, const core::TrashItem& item) {
  const TrashedVolume& entry = item.entry;
  const core::Expiry expiry = item.ExpiryAt(Now());
  v1::TrashedVolume view;
  view.mutable_release()->set_namespace_(item.release.ns);
  view.mutable_release()->set_name(item.release.name);
  *view.mutable_claim() = ToProto(entry.claim.ref);
  view.set_volume(entry.name);
  view.set_size(entry.size);
  view.set_size_bytes(static_cast<std::int64_t>(std::clamp(trash::BytesOf(entry.size), 0.0, 9e18)));
  if (entry.time != Time()) *view.mutable_delete_time() = ToProto(entry.time);
  view.set_deleted_by(entry.who);
  view.set_permitted(entry.permitted);
  if (expiry <= core::Expiry::kDue) *view.mutable_expire_time() = ToProto(item.Until(Now()));
  view.set_expiry(std::string(ToString(expiry)));
  view.set_why(expiry == core::Expiry::kInherited && !HasAgent(context) ? "no agent is keeping the trash"
                                                                        : WhyNotExpiring(item, expiry));
  view.set_held(item.volume && item.volume->needs_hold());
  return view;
}

absl::StatusOr<bool> IsSameNamespace(const Context& context, const std::string& name,
                                     const std::string& uid) {
  const absl::StatusOr<json> ns = context.client.GetMetadata(runtime::Namespaces().Named(name));
  BELAY_RETURN_IF_ERROR(IgnoreNotFound(ns.status()));
  return ns.ok() && Text(*ns, "/metadata/uid") == uid;
}

absl::Status RequireClusterWide(const Context& context, const Caller& caller, const std::string& ns) {
  absl::Status status = Require(context, caller, ReadRight(""));
  status.Update(Require(context, caller, {"patch", "", "persistentvolumes"}));
  if (!absl::IsPermissionDenied(status)) return status;
  return Refusal(v1::REASON_FORBIDDEN,
                 "the data may be from an earlier namespace named {}, so this takes cluster-wide rights: {}",
                 ns, Message(status));
}

}  // namespace belay::operations
