#include "agent/core/revise.h"

#include "agent/core/diagnose.h"
#include "agent/core/history.h"

namespace belay::core {
namespace {

// Helm stamps a rollback's record as soon as it has read the history.
constexpr Seconds kRollbackStartsWithin{60};

RollbackTarget ChooseDefault(const Release& release, const std::vector<ObjectRef>& missing) {
  const Revision* newest = release.Newest() != nullptr ? release.Newest() : release.LastGood();
  const bool newest_good = newest != nullptr && CanReturnTo(release, *newest);
  if (newest_good && DamagedByUninstall(release, *newest, missing)) return {newest};

  const Revision* earlier = nullptr;
  for (const Revision& revision : release.revisions) {
    if (&revision == newest) break;
    if (CanReturnTo(release, revision)) earlier = &revision;
  }
  if (earlier != nullptr) return {earlier};
  if (newest_good && !missing.empty()) return {newest};
  return {.refusal = fmt::format("the journal has no earlier revision of {} that was deployed", release.key)};
}

}  // namespace

bool DamagedByUninstall(const Release& release, const Revision& newest,
                        const std::vector<ObjectRef>& missing) {
  if (newest.presence != Presence::kLive || newest.record.status != HelmStatus::kDeployed) return true;
  // These go by themselves.
  if (std::ranges::all_of(missing, IsJobOrPod)) return false;
  return newest.before_uninstall != HelmStatus::kUnknown ||
         std::ranges::all_of(newest.record.contents.objects, [&](const ManifestObject& object) {
           return object.keep || release.FindData(object.ref) != nullptr ||
                  IsWebhookConfiguration(object.ref) || Contains(missing, object.ref);
         });
}

Release AsMended(Release release) {
  const std::vector<const Revision*> restorable = Restorable(release);
  for (Revision& revision : release.revisions) {
    if (Contains(restorable, &revision)) revision.presence = Presence::kLive;
  }
  if (IsPending(release.Status()) || release.Status() == HelmStatus::kUninstalling)
    release.revisions[release.Newest() - release.revisions.data()].record.status = HelmStatus::kFailed;
  return release;
}

const Revision* UpgradeBase(const Release& release) {
  if (release.Status() == HelmStatus::kUninstalled) return nullptr;
  return release.Deployed() != nullptr ? release.Deployed() : release.Newest();
}

bool CanReturnTo(const Release& release, const Revision& revision) {
  return revision.good && !revision.body_id.empty() && revision.record.install == CurrentInstall(release);
}

RollbackTarget ChooseRollback(const Release& release, int requested, const std::vector<ObjectRef>& missing) {
  if (requested == 0) return ChooseDefault(release, missing);
  const Revision* revision = release.Find(requested);
  if (revision != nullptr && CanReturnTo(release, *revision)) return {revision};

  std::string_view why = "was never seen deployed";
  if (revision == nullptr || revision->body_id.empty()) {
    why = "is not in the journal";
  } else if (revision->record.install != CurrentInstall(release)) {
    why = "belongs to an earlier install";
  }
  return {.refusal = fmt::format("revision {} of {} {}", requested, release.key, why)};
}

std::string SoftwareVersion(const Record& record) {
  return record.app_version.empty() ? record.chart_version : record.app_version;
}

std::string VersionLeftBehind(const Release& release, const Revision& target) {
  for (auto revision = release.revisions.rbegin(); revision != release.revisions.rend(); ++revision) {
    if (revision->record.install != target.record.install) continue;
    std::string version = SoftwareVersion(revision->record);
    if (version != SoftwareVersion(target.record)) return version;
    if (revision->good) break;
  }
  return "";
}

bool MadeBy(const Attempt& attempt, const Record& record, const std::string& operation_label) {
  if (record.revision != attempt.revision) return false;
  if (attempt.rollback_to == 0) {
    return operation_label == attempt.operation && record.status != HelmStatus::kPendingRollback;
  }
  return record.description == fmt::format("Rollback to {}", attempt.rollback_to) &&
         record.deployed_at >= attempt.started &&
         record.deployed_at - attempt.started <= kRollbackStartsWithin;
}

}  // namespace belay::core
