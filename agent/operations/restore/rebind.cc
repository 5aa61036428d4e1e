#include "agent/operations/restore/rebind.h"

#include "agent/base/status.h"
#include "agent/runtime/resources.h"
#include "agent/trash/copy_format.h"
#include "agent/trash/volume_marks.h"

namespace belay::operations::restore {
namespace {

// The controller manager looks at a pending claim again only every 15 seconds, or when it changes.
constexpr const char* kNudge = "belay.dev/restoring";

json ClaimReference(const ObjectRef& claim) {
  return {{"apiVersion", "v1"}, {"kind", claim.kind}, {"namespace", claim.ns}, {"name", claim.name}};
}

// Only as Retain and with no claimRef.uid: otherwise it would be released, and erased, at once.
absl::Status MakeAgain(Context& context, const Writer& writer, const Rebinding& rebinding) {
  const core::TrashItem& item = rebinding.item;
  json object = rebinding.volume;
  object["metadata"].erase("managedFields");
  object["metadata"].erase("ownerReferences");
  object["metadata"]["name"] = rebinding.volume_name();
  Volume former = trash::ToVolume(object);
  if (!former.former_policy.empty()) former.reclaim_policy = former.former_policy;
  object.merge_patch(trash::TakeOverPatch(former, item.release, item.entry));
  object["metadata"].erase("resourceVersion");
  object["spec"]["claimRef"] = ClaimReference(rebinding.claim.ref);
  absl::StatusOr<json> made = writer.client().Create(runtime::Volumes(), object);
  if (absl::IsAlreadyExists(made.status()))
    made = writer.client().Get(runtime::Volumes().Named(rebinding.volume_name()));
  BELAY_RETURN_IF_ERROR(WithContext(made.status(), "cannot make the volume " + rebinding.volume_name()));
  const Volume twin = trash::ToVolume(*made);
  if (twin.disk != former.disk || twin.claim.ref != rebinding.claim.ref)
    return FailedPrecondition("another PersistentVolume has the name {}", twin.name);
  // The agent gives up one that was bound before the journal had heard of it.
  if (twin.label != TrashLabel::kTrashed) {
    former.resource_version = twin.resource_version;
    BELAY_RETURN_IF_ERROR(
        trash::Patch(context.client, twin, trash::TakeOverPatch(former, item.release, item.entry)).status());
  }
  const Body body = trash::ToBody(trash::Portable(*made));
  TrashedVolume entry = item.entry;
  entry.name = twin.name;
  entry.uid = twin.uid;
  entry.body_id = body.id;
  entry.wanted = true;
  context.inventory.ChangeTrash(
      item.release,
      core::trash_change::Put{std::move(entry), item.entry.uid.empty() ? twin.uid : item.entry.uid}, {body});

  BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> old,
                         item.volume ? trash::ReadVolume(context.client, item.entry.name) : std::nullopt);
  if (!old) return absl::OkStatus();
  return IgnoreNotFound(trash::Patch(context.client, *old, trash::DetachPatch(*old)).status());
}

absl::Status PointAtClaim(const Context& context, const Rebinding& rebinding, const std::string& claim_uid) {
  BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> volume,
                         trash::ReadVolume(context.client, rebinding.volume_name()));
  if (volume && volume->claim.uid == claim_uid) return absl::OkStatus();
  if (!volume || volume->uid != rebinding.item.entry.uid || volume->label != TrashLabel::kTrashed ||
      !volume->retained() || volume->terminating)
    return FailedPrecondition("the volume {} has left the trash meanwhile", rebinding.volume_name());
  BELAY_ASSIGN_OR_RETURN(const auto holder, trash::ReadClaimState(context.client, *volume));
  if (holder != core::VolumeFacts::Claim::kGone)
    return FailedPrecondition("{} has claimed the volume {}", volume->claim.ref, volume->name);
  json reference = ClaimReference(rebinding.claim.ref);
  reference.update({{"uid", claim_uid}, {"resourceVersion", nullptr}});
  const json patch = {{"metadata", {{"resourceVersion", volume->resource_version}}},
                      {"spec", {{"claimRef", reference}}}};
  return trash::Patch(context.client, *volume, patch).status();
}

}  // namespace

absl::Status CheckDiskIsKept(const Context& context, const Rebinding& rebinding) {
  const core::TrashItem& item = rebinding.item;
  if (rebinding.volume.is_null() || item.entry.uid.empty()) return absl::OkStatus();
  const std::shared_ptr<const Release> release = context.inventory.Known(item.release);
  const TrashedVolume* entry = FindBy(release->trash.volumes, &TrashedVolume::uid, item.entry.uid);
  if (entry != nullptr && !entry->freed) return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> volume,
                         trash::ReadVolume(context.client, item.entry.name));
  if (volume && volume->label == TrashLabel::kTrashed) return absl::OkStatus();
  return FailedPrecondition("the volume {} has left the trash meanwhile", item.entry.name);
}

absl::Status Rebind(Context& context, Writer& writer, const Rebinding& rebinding) {
  return writer.Await("the volume " + rebinding.volume_name(), [&]() -> absl::Status {
    absl::StatusOr<json> claim = writer.Create(rebinding.claim);
    if (absl::IsAlreadyExists(claim.status())) claim = writer.Get(rebinding.claim.ref);
    BELAY_RETURN_IF_ERROR(WithContext(claim.status(), "cannot restore " + ToString(rebinding.claim.ref)));
    if (claim->is_null() || !Text(*claim, "/metadata/deletionTimestamp").empty())
      return Unavailable("{} is being deleted", rebinding.claim.ref);
    if (Text(*claim, "/spec/volumeName") != rebinding.volume_name())
      return absl::AlreadyExistsError(fmt::format(
          "something keeps making {} anew. Pause it, and run the restore again", rebinding.claim.ref));
    if (rebinding.claim.copy && !rebinding.claim.copy->holders.empty()) {
      context.inventory.ChangeTrash(
          rebinding.item.release,
          core::trash_change::Orphan{{rebinding.claim.ref, Text(*claim, "/metadata/uid")}});
    }
    const absl::Status status = rebinding.volume.is_null()
                                    ? PointAtClaim(context, rebinding, Text(*claim, "/metadata/uid"))
                                    : MakeAgain(context, writer, rebinding);
    return absl::IsAborted(status) ? Unavailable("{}", Message(status)) : status;
  });
}

absl::Status AwaitBound(const Writer& writer, const Piece& piece) {
  const ObjectRef& ref = piece.ref;
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, writer.TargetOf(ref));
  int nudges = 0;
  return writer.Await(ToString(ref) + " to be bound", [&]() -> absl::Status {
    BELAY_ASSIGN_OR_RETURN(const json claim, writer.client().Get(target));
    const bool bound = Text(claim, "/status/phase") == "Bound";
    const json nudge = bound ? json() : json(std::to_string(++nudges));
    BELAY_RETURN_IF_ERROR(
        writer.client().MergePatch(target, {{"metadata", {{"annotations", {{kNudge, nudge}}}}}}).status());
    return bound ? writer.RestoreFieldManagers(piece) : Unavailable("it is {}", Text(claim, "/status/phase"));
  });
}

absl::Status AwaitBoundIfRestored(const Writer& writer, const Piece& piece) {
  BELAY_ASSIGN_OR_RETURN(const json live, writer.Get(piece.ref));
  const std::string had = Text(piece.object, "/spec/volumeName");
  const std::string has = Text(live, "/spec/volumeName");
  const bool restored = Text(live, "/metadata/uid") != piece.copy->uid && !has.empty() &&
                        (has == had || has == trash::TwinName(had));
  return restored ? AwaitBound(writer, piece) : absl::OkStatus();
}

}  // namespace belay::operations::restore
