#include "agent/core/diagnose.h"

#include "agent/core/consent.h"
#include "agent/core/engine.h"
#include "agent/core/history.h"
#include "agent/core/holds.h"
#include "agent/core/marks.h"
#include "agent/core/membership.h"
#include "agent/core/restore.h"
#include "agent/core/revise.h"
#include "agent/core/tracked.h"

namespace belay::core {
namespace {

// A Helm that had read an earlier install can write that one's record over another of the same number.
bool IsLost(const Release& release, const Revision& revision) {
  return revision.presence == Presence::kMissing &&
         std::ranges::none_of(release.revisions, [&](const Revision& other) {
           return HasSecret(other) && other.record.revision == revision.record.revision;
         });
}

// Losing an old record costs Helm nothing. Losing all of them, or the one that it would upgrade from, does.
bool LacksBase(const Release& release) {
  if (release.Newest() == nullptr) return true;
  const Revision* good = release.LastGood();
  return release.Deployed() == nullptr && good != nullptr && IsLost(release, *good);
}

// An Observed release needs no consent, which does not show that anyone means it to go.
bool UninstallWasAskedFor(const ReleaseSnapshot& snapshot) {
  if (snapshot.release->level != Level::kObserved) return UninstallConsent(snapshot).has_value();
  return RemovalHolds(snapshot) || ReleasePermit(snapshot) != nullptr;
}

Diagnosis DiagnoseObjects(const ReleaseSnapshot& snapshot, int revision) {
  const Release& release = *snapshot.release;
  const std::vector<ObjectRef>& missing = release.ledger.missing;
  if (const ReleaseKey asked = MarkAskedFor(release); release.mark() != asked) {
    return {.problem = fmt::format(
                "its record asks for objects in namespace {}, which belay does not take to be its own: "
                "another release of that name has them, or belay cannot read that namespace",
                asked.ns)};
  }
  if (missing.empty()) return {};
  std::string problem = "it lacks " + NameSome(missing);
  const auto in_trash = [&](const DataObject& data) {
    return !data.MayExist() && FindInTrash(release, data.ref) != nullptr;
  };
  if (const DataObject* lost = FindIf(release.ledger.data, in_trash)) {
    return {State::kDegraded, fmt::format("{}; the volume of {} is in the trash", problem, lost->ref),
            RestoreCommand(release.key)};
  }
  const auto is_data = [&](const DataObject& data) { return std::ranges::binary_search(missing, data.ref); };
  if (const DataObject* lost = FindIf(release.ledger.data, is_data))
    problem += fmt::format("; {} comes back without its data", lost->ref);
  if (const std::vector<ObjectRef> claims = LostClaims(release); !claims.empty())
    problem += fmt::format("; {} went too, and would come back empty", NameSome(claims));
  if (release.mark() != release.key) return {State::kDegraded, std::move(problem), snapshot.desired.way_on};
  return {State::kDegraded, std::move(problem),
          fmt::format("belay rollback {} {} -n {}", release.key.name, revision, release.key.ns)};
}

Diagnosis DiagnoseNewest(const ReleaseSnapshot& snapshot, const Revision& newest,
                         const std::string& recover) {
  const int number = newest.record.revision;
  const HelmStatus status = newest.record.status;
  const std::string subject = fmt::format("revision {} is {}", number, status);
  if (status == HelmStatus::kUninstalled) return {.state = State::kRemoved};
  if (status == HelmStatus::kUninstalling) {
    if (UninstallWasAskedFor(snapshot)) {
      return {State::kRemoving, subject + ", as was allowed; if that has stopped, the release can be kept",
              recover};
    }
    return {State::kStuckUninstalling, subject + ", which blocks every upgrade", recover};
  }
  if (IsPending(status) && newest.record.description == kRestoreDescription) {
    return {State::kPending, subject + ", for a restore that has not finished",
            RestoreCommand(snapshot.release->key)};
  }
  if (IsMarkedForRetry(newest.record) && snapshot.desired.upgrades_from == status &&
      snapshot.desired.intent == Intent::kWanted)
    return {State::kFailed, fmt::format("revision {} failed, and is marked {} so that {} upgrades it", number,
                                        status, snapshot.desired.engine)};
  if (IsPending(status)) {
    if (newest.writer_gone || EngineWriterGone(snapshot))
      return {State::kLocked, subject + " and its writer is gone", recover};
    return {State::kPending, subject + "; if no Helm is at work on it, it blocks every upgrade", recover};
  }
  if (!SurplusDeployed(*snapshot.release).empty()) {
    return {State::kSeveralDeployed, "more than one revision is deployed", recover};
  }
  if (status == HelmStatus::kDeployed) return DiagnoseObjects(snapshot, number);

  if (snapshot.release->trash.restore) {
    return {State::kFailed, subject + ", and a restore has not finished",
            RestoreCommand(snapshot.release->key)};
  }
  const Release& release = *snapshot.release;
  const auto& [ns, name] = release.key;
  if (const Desired& desired = snapshot.desired; desired.intent == Intent::kWanted) {
    // An engine that installs whatever has no deployed revision finds this one's name taken.
    if (status == HelmStatus::kSuperseded && !IsMarkedForRetry(newest.record) &&
        release.mark() == release.key)
      return {State::kFailed, subject + ", with none after it",
              fmt::format("belay rollback {} {} -n {}", name, number, ns)};
    return {State::kFailed,
            fmt::format("{}; {} can upgrade it in place, from {}", subject, desired.engine, desired.source)};
  }
  if (release.mark() != release.key)
    return {State::kFailed, subject + "; its engine can upgrade it in place"};
  std::string remedy = fmt::format("belay apply {} CHART -n {}", name, ns);
  if (const Revision* good = release.LastGood(); good != nullptr && CanReturnTo(release, *good))
    remedy += fmt::format(", or belay rollback {} {} -n {}", name, good->record.revision, ns);
  return {State::kFailed, subject + "; it can be upgraded in place", remedy};
}

}  // namespace

std::string_view ToString(State state) {
  constexpr std::array<std::string_view, kStates.size()> kNames = {
      "healthy",  "failed",  "pending",      "locked",  "stuck-uninstalling",
      "removing", "removed", "history-lost", "corrupt", "several-deployed",
      "degraded", "held",    "let-go"};
  return kNames.at(static_cast<std::size_t>(state));
}

Diagnosis Diagnose(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  if (WasLetGo(release)) return {.state = State::kLetGo};
  if (release.tracking) return DiagnoseTracked(snapshot);
  const std::string recover = fmt::format("belay recover {} -n {}", release.key.name, release.key.ns);
  const Revision* corrupt = FindBy(release.revisions, &Revision::presence, Presence::kCorrupt);
  const Revision* newest = release.Newest();
  const bool stuck = IsPending(release.Status()) || IsUninstall(release.Status());
  if (corrupt != nullptr && !stuck) {
    const int number = corrupt->record.revision;
    return {State::kCorrupt,
            fmt::format("the record of revision {} cannot be read: {}", number, corrupt->fault), recover};
  }
  if (newest == nullptr) {
    if (release.removal || release.revisions.empty()) return {.state = State::kRemoved};
    if (!std::ranges::all_of(release.trash.volumes, &TrashedVolume::passed_over)) {
      return {State::kHistoryLost, "Helm's records are gone, and its volumes are in the trash",
              RestoreCommand(release.key)};
    }
    return {State::kHistoryLost, "Helm's records are gone, and no removal was seen to begin", recover};
  }
  if (!stuck && LacksBase(release)) {
    return {State::kHistoryLost,
            fmt::format("the record of deployed revision {} is gone", release.LastGood()->record.revision),
            recover};
  }
  if (ChooseWayRound(snapshot) == WayRound::kPutBack)
    return {State::kHeld, "belay has set its records aside, so Helm does not find them", recover};
  return DiagnoseNewest(snapshot, *newest, recover);
}

std::vector<const Revision*> Restorable(const Release& release) {
  const bool lacks_base = LacksBase(release);
  std::vector<const Revision*> revisions;
  for (const Revision& revision : release.revisions) {
    const bool needed = revision.presence == Presence::kCorrupt || (lacks_base && IsLost(release, revision));
    if (needed && !revision.body_id.empty() && !IsPending(revision.record.status)) {
      revisions.push_back(&revision);
    }
  }
  return revisions;
}

std::vector<const Revision*> SurplusDeployed(const Release& release) {
  const Revision* deployed = release.Deployed();
  std::vector<const Revision*> surplus;
  for (const Revision& revision : release.revisions) {
    if (revision.presence == Presence::kLive && revision.record.status == HelmStatus::kDeployed &&
        &revision != deployed) {
      surplus.push_back(&revision);
    }
  }
  return surplus;
}

}  // namespace belay::core
