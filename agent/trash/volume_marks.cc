#include "agent/trash/volume_marks.h"

#include <absl/strings/numbers.h>

#include <cmath>

#include <absl/strings/ascii.h>
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/kube/conflict.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/runtime/resources.h"

namespace belay::trash {
namespace {

constexpr auto kLabelValues = std::to_array<std::string_view>({"", "marked", "trashed", "freed", "exempt"});
constexpr const char* kReleaseNamespaceLabel = "belay.dev/release-namespace";
constexpr const char* kReleaseNameLabel = "belay.dev/release-name";
constexpr const char* kClaimUid = "belay.dev/claim-uid";
constexpr const char* kNamespaceUid = "belay.dev/namespace-uid";
constexpr const char* kKeepFor = "belay.dev/keep-for";
constexpr const char* kFormerPolicy = "belay.dev/reclaim-policy";
constexpr const char* kTrashedAt = "belay.dev/trashed-at";
constexpr std::size_t kMaxTwinStem = 240;

json NullIfEmpty(std::string_view text) { return text.empty() ? json() : json(text); }

// Two PersistentVolumes for one disk may differ in all else, as when a person has written the second.
std::size_t DiskOf(const json& spec) {
  json disk;
  if (const json& csi = At(spec, "/csi"); csi.is_object()) {
    disk = json::array({Text(csi, "/driver"), Text(csi, "/volumeHandle")});
  } else if (const std::string path = Text(spec, "/local/path") + Text(spec, "/hostPath/path");
             !path.empty()) {
    disk = json::array({path, At(spec, "/nodeAffinity")});
  } else if (spec.is_object()) {
    disk = spec;
    for (const char* field :
         {"accessModes", "capacity", "claimRef", "mountOptions", "nodeAffinity",
          "persistentVolumeReclaimPolicy", "storageClassName", "volumeAttributesClassName", "volumeMode"})
      disk.erase(field);
  }
  return disk.empty() ? 0 : std::hash<std::string>()(DumpJson(disk));
}

json LabelPatch(const Volume& volume, TrashLabel label, const VolumeMark& mark) {
  const json labels = {{kTrashLabel, NullIfEmpty(LabelValue(label))},
                       {kReleaseNamespaceLabel, NullIfEmpty(mark.release.ns)},
                       {kReleaseNameLabel, NullIfEmpty(mark.release.name)}};
  const json annotations = {
      {kClaimUid, NullIfEmpty(mark.claim_uid)},
      {kNamespaceUid, NullIfEmpty(mark.namespace_uid)},
      {kKeepFor, mark.retention > Seconds() ? json(FormatDuration(mark.retention)) : json()},
      {kFormerPolicy, nullptr},
      {kTrashedAt, nullptr}};
  return {{"metadata",
           {{"resourceVersion", volume.resource_version}, {"labels", labels}, {"annotations", annotations}}}};
}

}  // namespace

std::string_view LabelValue(TrashLabel label) { return kLabelValues.at(static_cast<std::size_t>(label)); }

Volume ToVolume(const json& object) {
  LiveObject live = kube::ToLiveObject(object, {});
  const json& claim = At(object, "/spec/claimRef");
  const std::string phase = Text(object, "/status/phase");
  Volume volume{.name = std::move(live.ref.name),
                .uid = std::move(live.uid),
                .resource_version = std::move(live.resource_version),
                .claim = {ClaimRef(Text(claim, "/namespace"), Text(claim, "/name")), Text(claim, "/uid")},
                .phase = phase == "Bound"                           ? Volume::Phase::kBound
                         : phase == "Released" || phase == "Failed" ? Volume::Phase::kReleased
                                                                    : Volume::Phase::kUnbound,
                .reclaim_policy = Text(object, "/spec/persistentVolumeReclaimPolicy"),
                .size = Text(object, "/spec/capacity/storage"),
                .disk = DiskOf(At(object, "/spec")),
                .terminating = live.terminating,
                .keep = live.keep};
  const auto label = std::ranges::find(kLabelValues, kube::Label(object, kTrashLabel));
  if (label == kLabelValues.begin() || label == kLabelValues.end()) return volume;
  volume.label = static_cast<TrashLabel>(label - kLabelValues.begin());
  volume.mark = {{kube::Label(object, kReleaseNamespaceLabel), kube::Label(object, kReleaseNameLabel)},
                 kube::Annotation(object, kClaimUid),
                 kube::Annotation(object, kNamespaceUid),
                 ParseDuration(kube::Annotation(object, kKeepFor)).value_or(Seconds())};
  if (!runtime::IsReleaseName(volume.mark.release.ns) || !runtime::IsReleaseName(volume.mark.release.name))
    volume.mark.release = {};
  volume.former_policy = kube::Annotation(object, kFormerPolicy);
  volume.trashed = ParseTime(kube::Annotation(object, kTrashedAt)).value_or(Time());
  return volume;
}

absl::StatusOr<std::optional<Volume>> ReadVolume(const kube::Client& client, const std::string& name) {
  const absl::StatusOr<json> object = client.Get(runtime::Volumes().Named(name));
  if (absl::IsNotFound(object.status())) return std::nullopt;
  BELAY_RETURN_IF_ERROR(object.status());
  return ToVolume(*object);
}

absl::StatusOr<std::vector<Volume>> ListVolumes(const kube::Client& client, const std::string& selector) {
  std::vector<Volume> volumes;
  const auto add = [&](std::string_view text) {
    volumes.push_back(ToVolume(ParseJson(text).value_or(json())));
  };
  BELAY_RETURN_IF_ERROR(kube::List(client, runtime::Volumes(), {.label_selector = selector}, add).status());
  return volumes;
}

absl::StatusOr<std::vector<Volume>> ListLabelled(const kube::Client& client, const ReleaseKey& release) {
  std::string selector = fmt::format("{0},{0}!={1}", kTrashLabel, LabelValue(TrashLabel::kExempt));
  for (const auto& [label, value] :
       {std::pair(kReleaseNamespaceLabel, release.ns), std::pair(kReleaseNameLabel, release.name)}) {
    if (value.empty()) continue;
    if (!runtime::IsReleaseName(value)) return std::vector<Volume>();
    selector += fmt::format(",{}={}", label, value);
  }
  return ListVolumes(client, selector);
}

absl::StatusOr<core::VolumeFacts::Claim> ReadClaimState(const kube::Client& client, const Volume& volume) {
  using enum core::VolumeFacts::Claim;
  const auto& [ref, uid] = volume.claim;
  if (uid.empty() || ref.ns.empty() || ref.name.empty()) return kGone;
  const absl::StatusOr<json> claim = client.GetMetadata(runtime::VolumeClaims().In(ref.ns).Named(ref.name));
  BELAY_RETURN_IF_ERROR(IgnoreNotFound(claim.status()));
  if (!claim.ok() || Text(*claim, "/metadata/uid") != uid) return kGone;
  return Text(*claim, "/metadata/deletionTimestamp").empty() ? kLive : kGoing;
}

double BytesOf(std::string_view size) {
  const bool binary = size.ends_with('i');
  if (binary) size.remove_suffix(1);
  const std::size_t power =
      size.empty() ? 0 : std::string_view("KMGTPE").find(absl::ascii_toupper(size.back())) + 1;
  const double unit = size.ends_with('m') ? 1e-3 : std::pow(binary ? 1024 : 1000, power);
  double number = 0;
  return absl::SimpleAtod(std::string(size.substr(0, size.size() - (power > 0 ? 1 : 0))), &number)
             ? number * unit
             : 0;
}

json MarkPatch(const Volume& volume, const VolumeMark& mark) {
  return LabelPatch(volume, TrashLabel::kMarked, mark);
}

json UnmarkPatch(const Volume& volume, bool exempt) {
  return LabelPatch(volume, exempt ? TrashLabel::kExempt : TrashLabel::kNone, {});
}

json DetachPatch(const Volume& volume) {
  json patch = UnmarkPatch(volume, /*exempt=*/false);
  patch["spec"]["claimRef"] = nullptr;
  return patch;
}

json TakeOverPatch(const Volume& volume, const ReleaseKey& release, const TrashedVolume& entry) {
  json patch = LabelPatch(volume, TrashLabel::kTrashed,
                          {release, entry.claim.uid, entry.namespace_uid, entry.retention});
  // In one write with Retain, so that an owner's own Retain is never taken for belay's.
  patch["metadata"]["annotations"][kFormerPolicy] = volume.reclaim_policy;
  patch["metadata"]["annotations"][kTrashedAt] = FormatTime(entry.time);
  if (!volume.terminating) patch["spec"]["persistentVolumeReclaimPolicy"] = "Retain";
  return patch;
}

json HandBackPatch(const Volume& volume, const std::string& namespace_uid) {
  json patch =
      MarkPatch(volume, {volume.mark.release, volume.claim.uid, namespace_uid, volume.mark.retention});
  if (!volume.former_policy.empty()) patch["spec"]["persistentVolumeReclaimPolicy"] = volume.former_policy;
  return patch;
}

void AddKeepMark(json& object) { object["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep"; }

absl::StatusOr<Volume> Patch(const kube::Client& client, const Volume& volume, const json& patch) {
  const absl::StatusOr<json> patched = client.MergePatch(runtime::Volumes().Named(volume.name), patch);
  BELAY_RETURN_IF_ERROR(WithContext(patched.status(), "cannot change the volume " + volume.name));
  return ToVolume(*patched);
}

absl::StatusOr<Volume> Free(const kube::Client& client, const Volume& volume, const core::TrashItem& item) {
  BELAY_ASSIGN_OR_RETURN(const auto claim, ReadClaimState(client, volume));
  if (claim != core::VolumeFacts::Claim::kGone)
    return FailedPrecondition("{} has claimed the volume {} again", volume.claim.ref, volume.name);
  if (!item.shared_with.empty()) {
    json patch = volume.terminating ? DetachPatch(volume) : UnmarkPatch(volume, false);
    if (!volume.terminating) patch["spec"]["persistentVolumeReclaimPolicy"] = "Retain";
    return Patch(client, volume, patch);
  }
  if (volume.terminating) {
    BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> twin, ReadVolume(client, TwinName(volume.name)));
    if (twin) return FailedPrecondition("the volume {} has the same disk as {}", twin->name, volume.name);
    // belay never sets Retain on a volume that is being deleted, so that may be its owner's.
    if (volume.retained() && volume.former_policy != "Retain")
      return FailedPrecondition("the volume {} is being deleted with Retain, so its disk stays", volume.name);
  }
  const std::string& policy = volume.own_policy();
  if (policy == "Retain") return Patch(client, volume, UnmarkPatch(volume, false));
  json patch = LabelPatch(volume, TrashLabel::kFreed, volume.mark);
  patch["spec"]["persistentVolumeReclaimPolicy"] = policy;
  // Only a volume whose claim has gone is ever released.
  if (volume.claim.uid.empty()) {
    const Sighting& former_claim = item.entry.claim;
    patch["spec"]["claimRef"] = {
        {"namespace", former_claim.ref.ns}, {"name", former_claim.ref.name}, {"uid", former_claim.uid}};
  }
  return Patch(client, volume, patch);
}

absl::Status FreeAsPlanned(const kube::Client& client, const core::TrashItem& item,
                           absl::FunctionRef<absl::Status(const Volume&)> free) {
  return kube::RetryOnConflict([&]() -> absl::Status {
    BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> volume, ReadVolume(client, item.entry.name));
    if (!volume || volume->uid != item.entry.uid || volume->label == TrashLabel::kFreed)
      return absl::OkStatus();
    BELAY_RETURN_IF_ERROR(core::CheckIsAsPlanned(item.volume.value_or(Volume()), *volume));
    return IgnoreNotFound(free(*volume));
  });
}

std::string TwinName(const std::string& name) { return name.substr(0, kMaxTwinStem) + "-restored"; }

}  // namespace belay::trash
