#include "agent/runtime/upkeep.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/classify.h"
#include "agent/core/consent.h"
#include "agent/core/engine.h"
#include "agent/core/history.h"
#include "agent/kube/object.h"

namespace belay::runtime {
namespace {

absl::Status PatchStatus(const kube::Client& client, const Permit& permit, nlohmann::json status) {
  const kube::Target target = Permits(permit.release.ns).Named(permit.name).Sub("status");
  const absl::Status patched =
      client.MergePatch(target, {{"metadata", {{"uid", permit.uid}}}, {"status", std::move(status)}})
          .status();
  return absl::IsNotFound(patched) ? absl::OkStatus() : patched;
}

std::string Scope(const Permit& permit) {
  std::vector<std::string> names;
  names.reserve(permit.objects.size());
  for (const PermitObject& object : permit.objects) names.push_back(object.kind + "/" + object.name);
  return names.empty() ? "the release" : fmt::to_string(fmt::join(names, ", "));
}

absl::Status Acknowledge(Inventory& inventory, const kube::Client& client, const ReleaseSnapshot& snapshot,
                         const Permit& permit) {
  BELAY_RETURN_IF_ERROR(inventory.Record({.release = permit.release,
                                          .kind = std::string(event_kind::kPermit),
                                          .who = permit.requested_by,
                                          .what = fmt::format("permit {} covers {} until {}", permit.name,
                                                              Scope(permit), FormatTime(permit.expires)),
                                          .why = permit.reason}));
  // A permit that is older than the release, or than any release of that name, binds to none.
  ReleaseSnapshot at_creation = snapshot;
  at_creation.now = permit.created;
  const std::string install = core::CurrentInstall(*snapshot.release);
  const bool binds = core::IsValid(permit, at_creation);
  return PatchStatus(client, permit,
                     {{"acknowledgedAt", FormatTime(Now())}, {"incarnation", binds ? install : "none"}});
}

// When an uninstall that belay did not see begin was last at work, as far as the cluster shows.
absl::StatusOr<std::optional<Time>> UnseenUninstall(const kube::Client& client,
                                                    const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Revision* newest = release.Newest();
  if (release.removal || release.revisions.empty()) return std::nullopt;
  if (!release.HasRecords()) return release.changed;
  // A later revision, even one that is lost by now, shows that the uninstall was given up.
  if (newest != &release.revisions.back() || !IsUninstall(newest->record.status)) return std::nullopt;
  BELAY_ASSIGN_OR_RETURN(const auto secret,
                         client.GetMetadata(RecordTarget(release.key, newest->record.revision)));
  std::int64_t modified = 0;
  return absl::SimpleAtoi(kube::Label(secret, "modifiedAt"), &modified) ? Time(Seconds(modified))
                                                                        : snapshot.now;
}

absl::Status TakeUpRemoval(Inventory& inventory, const kube::Client& client, ReleaseSnapshot snapshot) {
  if (snapshot.permits.empty()) return absl::OkStatus();
  BELAY_ASSIGN_OR_RETURN(const std::optional<Time> when, UnseenUninstall(client, snapshot));
  if (!when) return absl::OkStatus();
  snapshot.now = *when;
  const Permit* permit = core::ReleasePermit(snapshot);
  // A permit made after the records went is for what they left, and says nothing of their loss.
  if (permit == nullptr || permit->created > *when) return absl::OkStatus();
  return inventory.BeginRemoval(snapshot.release->key,
                                {.authority = "permit " + permit->name, .covers_data = true});
}

}  // namespace

absl::Status SightObjects(Inventory& inventory, const kube::Client& client, const Catalog& catalog,
                          const ReleaseKey& key) {
  const std::shared_ptr<const Release> release = inventory.releases().Get(key);
  const Revision* newest = release->Newest();
  if (release->level == Level::kObserved || release->tracking || newest == nullptr ||
      IsPending(newest->record.status) || IsUninstall(newest->record.status)) {
    return absl::OkStatus();
  }
  std::vector<Sighting> sightings;
  for (const ObjectRef& ref : core::ObjectsToSight(*release)) {
    const auto live = kube::ReadLiveObject(client, catalog, ref);
    if (absl::IsUnavailable(live.status()) && !catalog.unavailable_groups.contains(ref.group))
      return live.status();
    if (live.ok() && *live && (*live)->mark == key) sightings.push_back({(*live)->ref, (*live)->uid});
  }
  return inventory.releases().Observe(key, [&](Release& current, journal::Change&) {
    if (current.HasRecords()) current.sightings = sightings;
    return absl::OkStatus();
  });
}

absl::Status SettlePermits(Inventory& inventory, const kube::Client& client, const ReleaseKey& key) {
  const ReleaseSnapshot before = inventory.Get(key);
  if (before.release->removal && !core::RemovalHolds(before)) {
    BELAY_RETURN_IF_ERROR(inventory.Refresh(key));
    if (!core::RemovalHolds(inventory.Get(key)))
      BELAY_RETURN_IF_ERROR(inventory.EndRemoval(key, "it never began"));
  }
  // A permit must bind to what is installed now, which the watch may not have brought yet.
  if (!std::ranges::all_of(before.permits, &Permit::journaled)) BELAY_RETURN_IF_ERROR(inventory.Refresh(key));
  BELAY_RETURN_IF_ERROR(TakeUpRemoval(inventory, client, inventory.Get(key)));

  const ReleaseSnapshot snapshot = inventory.Get(key);
  const std::optional<Removal>& removal = snapshot.release->removal;
  bool patched = false;
  for (const Permit& permit : snapshot.permits) {
    const bool spent = removal && removal->authority == "permit " + permit.name && !permit.spent;
    if (!permit.journaled) BELAY_RETURN_IF_ERROR(Acknowledge(inventory, client, snapshot, permit));
    if (spent) {
      BELAY_RETURN_IF_ERROR(
          PatchStatus(client, permit, {{"usedAt", FormatTime(removal->began)}, {"usedFor", "uninstall"}}));
    }
    patched = patched || spent || !permit.journaled;
  }
  return patched ? inventory.RefreshPermits(key.ns) : absl::OkStatus();
}

absl::Status TakeUpEngineRemoval(Inventory& inventory, const ReleaseKey& key) {
  if (!core::UnseenEngineRemoval(inventory.Get(key))) return absl::OkStatus();
  std::optional<Removal> removal = core::UnseenEngineRemoval(inventory.GetWithFreshIntent(key));
  return removal ? inventory.BeginRemoval(key, *std::move(removal)) : absl::OkStatus();
}

absl::Status MarkUsed(const kube::Client& client, const Permit& permit) {
  return permit.used ? absl::OkStatus() : PatchStatus(client, permit, {{"usedAt", FormatTime(Now())}});
}

}  // namespace belay::runtime
