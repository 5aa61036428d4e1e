#include "agent/core/consent.h"

#include "agent/core/failed_install.h"
#include "agent/core/history.h"
#include "agent/core/membership.h"
#include "agent/core/removal.h"

namespace belay::core {
namespace {

// How long Helm has, once the webhook has allowed its first write, to be seen making it.
constexpr Seconds kRemovalStartGrace{60};

using Kind = Authority::Kind;

Consent FromPermit(const Permit& permit) { return {{Kind::kPermit, permit.name}}; }

bool Names(const Permit& permit, const ObjectRef& ref) {
  return std::ranges::any_of(permit.objects, [&](const PermitObject& object) {
    return object.kind == ref.kind && object.name == ref.name && (object.ns.empty() || object.ns == ref.ns);
  });
}

// What still runs by then may have gathered data.
bool IsLateCleanUp(const Removal& removal, Time now) {
  return removal.authority.kind == Kind::kFailedInstall && now - removal.began >= kFailedInstallAge;
}

}  // namespace

bool IsForInstall(const Permit& permit, const Release& release) {
  if (permit.IsMiswritten()) return false;
  const std::string install = CurrentInstall(release);
  if (!permit.install.empty()) return permit.install == install;
  if (const auto& tracking = release.tracking) return tracking->created <= permit.created;
  // Not bound yet. Both times are the API server's, so no other clock is trusted. One that was acknowledged
  // with nothing to bind to came first, even within the same second.
  const Time until = permit.created - Seconds(permit.journaled || permit.is_copy ? 1 : 0);
  return release.revisions.empty() || std::ranges::any_of(release.revisions, [&](const Revision& revision) {
           return revision.record.install == install && revision.record.created <= until;
         });
}

bool IsValid(const Permit& permit, const ReleaseSnapshot& snapshot) {
  if (permit.spent || permit.revoked || snapshot.now >= permit.expires) return false;
  return IsForInstall(permit, *snapshot.release);
}

const Permit* ReleasePermit(const ReleaseSnapshot& snapshot) {
  return FindIf(snapshot.permits,
                [&](const Permit& each) { return each.objects.empty() && IsValid(each, snapshot); });
}

bool RemovalHolds(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  if (!release.removal) return false;
  if (release.tracking) {
    // The deletion of the engine's object cannot be taken back.
    const bool wanted =
        release.tracking->present && release.binding && release.binding->intent == Intent::kWanted;
    return !wanted || snapshot.now - release.removal->began < kRemovalStartGrace;
  }
  if (release.Status() == HelmStatus::kUninstalling && IsLateCleanUp(*release.removal, snapshot.now))
    return false;
  if (release.Newest() == nullptr || IsUninstall(release.Status())) return true;
  // Something after the webhook may have refused that write, and a removal that never began must lapse.
  return snapshot.now - release.removal->began < kRemovalStartGrace;
}

const Removal* DataRemoval(const ReleaseSnapshot& snapshot) {
  const std::optional<Removal>& removal = snapshot.release->removal;
  if (!removal || !removal->covers_data || removal->let_go || !RemovalHolds(snapshot)) return nullptr;
  // What a clean-up has left is guarded again.
  return removal->authority.kind == Kind::kFailedInstall && !snapshot.release->IsInstalled() ? nullptr
                                                                                             : &*removal;
}

bool IsPlanDone(const Release& release) {
  return release.removal && release.removal->authority.kind == Kind::kConfirmedPlan && !release.HasRecords();
}

std::optional<Consent> UninstallConsent(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Desired& desired = snapshot.desired;
  if (RemovalHolds(snapshot) && !release.removal->let_go) return Consent{release.removal->authority, true};
  if (const Permit* permit = ReleasePermit(snapshot)) return FromPermit(*permit);
  if (release.level == Level::kObserved) return Consent{{Kind::kObserved}};
  if (release.level != Level::kManaged) return std::nullopt;
  // The deletion of a tracked release's own object runs its delete hooks even if it leaves the objects.
  if (desired.intent == Intent::kUnwanted || (desired.intent == Intent::kLeft && release.tracking))
    return Consent{{Kind::kEngineUnwanted, desired.engine}};
  if (desired.intent == Intent::kReinstall) return Consent{{Kind::kEngineReinstall, desired.engine}};
  return std::nullopt;
}

std::optional<Consent> DataConsent(const ReleaseSnapshot& snapshot, const LiveObject& object) {
  const bool kept = IsKept(*snapshot.release, object);
  if (const Removal* removal = DataRemoval(snapshot); removal != nullptr) {
    const bool left = IsPlanDone(*snapshot.release) && HasGuardedClaim(*snapshot.release, object);
    if (Covers(*removal, object, kept || left)) return Consent{removal->authority, true};
  }
  // A later object may be a later install's, unless the records have just been read.
  const bool installed = snapshot.release->HasRecords() && !snapshot.stale;
  for (const Permit& permit : snapshot.permits) {
    if (!IsValid(permit, snapshot)) continue;
    const bool whole = permit.objects.empty();
    // A permit by name must not outlast the object that had the name.
    const bool existed = object.created <= permit.created;
    if (whole ? !kept && (existed || installed) : existed && Names(permit, object.ref)) {
      return FromPermit(permit);
    }
  }
  return std::nullopt;
}

bool IsNamedByPermit(const ReleaseSnapshot& snapshot, const ObjectRef& ref) {
  return std::ranges::any_of(snapshot.permits, [&](const Permit& permit) {
    return Names(permit, ref) && IsValid(permit, snapshot);
  });
}

}  // namespace belay::core
