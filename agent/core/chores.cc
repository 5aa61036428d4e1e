#include "agent/core/chores.h"

#include "agent/core/consent.h"
#include "agent/core/membership.h"
#include "agent/core/revise.h"

namespace belay::core {
namespace {

// Helm's own --atomic begins its rollback a few requests after the failure.
constexpr Seconds kTimeForHelmToRollBack{15};
constexpr std::chrono::hours kTimeBetweenPutBacks{1};

bool MayRollBack(const ReleaseSnapshot& snapshot, const Revision& newest) {
  const Release& release = *snapshot.release;
  const Desired& desired = snapshot.desired;
  // An engine that is going to try again would undo it, and so on without end.
  const bool left_alone = desired.engine.empty() || (desired.intent == Intent::kWanted && desired.gave_up);
  const Revision* good = release.LastGood();
  if (!left_alone || newest.record.status != HelmStatus::kFailed || good == nullptr ||
      good->record.revision >= newest.record.revision || good->record.install != newest.record.install) {
    return false;
  }
  const bool is_rollback = newest.record.description.starts_with("Rollback") ||
                           newest.record.description.ends_with("pending-rollback");
  const bool undone_before = std::ranges::any_of(release.revisions, [&](const Revision& earlier) {
    return !earlier.good && earlier.record.revision < good->record.revision &&
           earlier.record.digest == newest.record.digest;
  });
  return !is_rollback && !undone_before;
}

// Applying the deployed revision again undoes nothing of an engine's. But it would hide lost data behind an
// empty object.
bool MayPutBack(const ReleaseSnapshot& snapshot, const Revision& newest) {
  const Release& release = *snapshot.release;
  const std::vector<ObjectRef>& missing = release.ledger.missing;
  const Desired& desired = snapshot.desired;
  // What is still missing after one, such as an object that a finalizer holds, another would not mend.
  const Revision* previous = release.Find(newest.record.revision - 1);
  const bool tried = newest.before_uninstall == HelmStatus::kUnknown && previous != nullptr &&
                     previous->record.digest == newest.record.digest &&
                     newest.record.description.starts_with("Rollback") &&
                     snapshot.now - newest.record.created < kTimeBetweenPutBacks;
  return !missing.empty() && !tried && LostClaims(release).empty() &&
         newest.record.status == HelmStatus::kDeployed && !UninstallConsent(snapshot) &&
         (desired.engine.empty() || (desired.intent == Intent::kWanted && !desired.working)) &&
         std::ranges::none_of(missing,
                              [&](const ObjectRef& ref) { return release.FindData(ref) != nullptr; }) &&
         DamagedByUninstall(release, newest, missing);
}

}  // namespace

Work ChooseChore(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Settings& settings = snapshot.settings;
  const Revision* newest = release.Newest();
  if (release.level == Level::kObserved || release.tracking || newest == nullptr) return Work::kNone;
  if (snapshot.desired.intent != Intent::kUnwanted) {
    const bool due =
        settings.auto_rollback == true && (MayRollBack(snapshot, *newest) || MayPutBack(snapshot, *newest));
    return due ? Work::kRollBack : Work::kNone;
  }
  if (!release.binding || !release.binding->uninstall_tried) return Work::kNone;
  if (UninstallConsent(snapshot)) return settings.teardown.unattended == true ? Work::kTearDown : Work::kNone;
  // A delete hook that has started must be stopped first, and only the record names it.
  const bool settled = !IsUninstall(release.Status()) && !IsPending(release.Status());
  return settings.let_go_orphans == true && settled ? Work::kLetGo : Work::kNone;
}

Seconds QuietPeriod(const ReleaseSnapshot& snapshot, Work chore) {
  if (chore != Work::kRollBack || !snapshot.desired.engine.empty()) return {};
  return std::max(snapshot.release->changed + kTimeForHelmToRollBack - snapshot.now, Seconds());
}

bool TeardownHasPrecedence(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Revision* newest = release.Newest();
  if (!release.binding || release.level == Level::kObserved) return false;
  return snapshot.settings.teardown.unattended == true ||
         (newest != nullptr && newest->record.description.starts_with(kTeardownDescription));
}

}  // namespace belay::core
