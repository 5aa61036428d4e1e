#include "agent/core/failed_install.h"

#include "agent/core/membership.h"
#include "agent/core/teardown.h"
#include "agent/core/volumes.h"

namespace belay::core {
namespace {

// A verdict has a few seconds for its reads.
constexpr std::size_t kMostObjectsRead = 200;
// An engine that installs, fails and cleans up in a loop would otherwise fill the trash.
constexpr int kMostVolumesOfClaim = 3;

// Nobody else who sets this status writes these words.
bool HelmRecordedFailure(const Record& record) {
  return record.status == HelmStatus::kFailed &&
         record.description.starts_with(fmt::format("Release \"{}\" failed", record.release.name));
}

// --atomic uninstalls without recording the failure, so its record looks like that of an install whose Helm
// was killed with the workloads running. Only the absence of every object tells the two apart.
bool MayHaveStoppedAtHook(const Record& record) {
  return record.status == HelmStatus::kPendingInstall &&
         std::ranges::any_of(record.contents.hooks, [](const Hook& hook) {
           return hook.Serves("pre-install") && !hook.phase.empty();
         });
}

class CleanUpJudge {
 public:
  CleanUpJudge(const ReleaseSnapshot& snapshot, const LiveData& live, bool has_trash,
               const std::vector<ObjectRequest>& found)
      : release_(*snapshot.release),
        record_(release_.Newest()->record),
        live_(live),
        keeps_volumes_(has_trash && RetentionOf(release_.key, snapshot.settings) > Seconds()),
        found_(found) {}

  bool Allows(const ObjectRequest& read) const {
    const LiveObject& object = read.object;
    const ManifestObject* listed = record_.contents.FindObject(object.ref);
    if (object.uid.empty() || (listed != nullptr && record_.status == HelmStatus::kPendingInstall))
      return false;
    if (IsCrd(object.ref) && !HasOnlyOwnInstances(read)) return false;
    // Helm makes these before the record, and never deletes them.
    if (IsCrd(object.ref) && listed == nullptr && record_.contents.FindHook(object.ref) == nullptr)
      return true;
    if (object.created < record_.created) return false;
    if (IsClaim(object.ref)) return IsSafeInTrash(object);
    if (IsNamespace(object.ref)) return HasOnlyOwnClaims(object.ref.name);
    return listed == nullptr || !listed->has_claim_templates || AreClaimsKnown(object);
  }

 private:
  bool HasOnlyOwnInstances(const ObjectRequest& crd) const {
    const LiveCrd* known = live_.FindCrd(crd.object.ref.name);
    return crd.instances == std::ranges::count_if(found_, [&](const ObjectRequest& each) {
             return known != nullptr && known->defines == each.object.ref.group_kind() &&
                    each.object.mark == release_.mark();
           });
  }

  // The ledger must have the claim, or its volume was not among the reads.
  bool IsSafeInTrash(const LiveObject& claim) const {
    const DataObject* data = release_.FindData(claim.ref);
    const auto earlier = std::ranges::count_if(
        release_.trash.volumes, [&](const TrashedVolume& volume) { return volume.claim.ref == claim.ref; });
    const bool has_volume = data != nullptr && !data->volume.empty();
    return data != nullptr && data->uid == claim.uid && (keeps_volumes_ || !has_volume) &&
           earlier < kMostVolumesOfClaim;
  }

  bool HasOnlyOwnClaims(const std::string& ns) const {
    const NamespaceData* place = live_.In(ns);
    return place != nullptr &&
           std::ranges::all_of(std::views::keys(place->claims), [&](const std::string& name) {
             return release_.FindData(ClaimRef(ns, name)) != nullptr;
           });
  }

  // A StatefulSet takes up older claims of its names, which show only once the watch has brought it.
  bool AreClaimsKnown(const LiveObject& set) const {
    const NamespaceData* place = live_.In(set.ref.ns);
    const ClaimHolder* holder = place == nullptr ? nullptr : FindOrNull(place->holders, set.ref);
    return holder != nullptr && holder->uid == set.uid &&
           std::ranges::all_of(std::views::keys(holder->claims), [&](const std::string& name) {
             return live_.FindClaim(ClaimRef(set.ref.ns, name))->created >= record_.created;
           });
  }

  const Release& release_;
  const Record& record_;
  const LiveData& live_;
  const bool keeps_volumes_;
  const std::vector<ObjectRequest>& found_;
};

}  // namespace

std::optional<std::vector<ObjectRef>> ObjectsOfFailedInstall(const Release& release, Time now) {
  const Revision* first = release.tracking ? nullptr : release.Newest();
  if (first == nullptr || first->record.revision != 1 || release.trash.restore) return std::nullopt;
  const Record& record = first->record;
  // Its own time too, since a record that comes back from a backup is created anew.
  const bool recent = now - std::min(record.created, record.deployed_at) < kFailedInstallAge;
  const bool alone = std::ranges::all_of(release.revisions, [&](const Revision& each) {
    return &each == first || (!HasSecret(each) && each.record.install != record.install);
  });
  if (!recent || !alone || first->good || first->before_uninstall != HelmStatus::kUnknown ||
      !(HelmRecordedFailure(record) || MayHaveStoppedAtHook(record)))
    return std::nullopt;

  std::set<ObjectRef> refs;
  for (const DataObject& data : release.ledger.data) {
    refs.insert(data.ref);
    if (!data.volume.empty() && data.existence == Existence::kLive)
      refs.insert({"", "PersistentVolume", "", data.volume});
  }
  for (const ManifestObject& object : record.contents.objects) {
    if (IsPending(record.status) || object.has_claim_templates || !teardown::IsBuiltInGroup(object.ref.group))
      refs.insert(object.ref);
  }
  if (refs.size() > kMostObjectsRead) return std::nullopt;
  return std::vector(refs.begin(), refs.end());
}

std::optional<std::vector<Sighting>> CleanUpOf(const ReleaseSnapshot& snapshot, const LiveData& live,
                                               bool has_trash, const std::vector<ObjectRequest>& found) {
  if (snapshot.stale || !ObjectsOfFailedInstall(*snapshot.release, snapshot.now)) return std::nullopt;
  const CleanUpJudge judge(snapshot, live, has_trash, found);
  std::vector<Sighting> data;
  for (const ObjectRequest& read : found) {
    if (!judge.Allows(read)) return std::nullopt;
    if (read.object.created >= snapshot.release->Newest()->record.created)
      data.push_back({read.object.ref, read.object.uid});
  }
  return data;
}

bool MayCleanUp(const Release& release, const LiveData& live, const ObjectRequest& request) {
  if (!IsCrd(request.object.ref)) return true;
  const LiveCrd* crd = live.FindCrd(request.object.ref.name);
  const auto is_instance = [&](const ManifestObject& each) { return each.ref.group_kind() == crd->defines; };
  const auto own = crd == nullptr || release.Newest() == nullptr
                       ? 0
                       : std::ranges::count_if(release.Newest()->record.contents.objects, is_instance);
  return request.instances && *request.instances <= own;
}

}  // namespace belay::core
