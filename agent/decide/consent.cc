#include "agent/decide/consent.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/decide/history.h"

namespace belay::decide {
namespace {

// How long Helm has, once the webhook has allowed its first write, to be seen making it.
constexpr Seconds kRemovalStartGrace{60};

Consent FromPermit(const Permit& permit) {
  return {.authority = "permit " + permit.name, .by_person = true, .permit = permit.name};
}

bool Names(const Permit& permit, const ObjectRef& ref) {
  return std::ranges::any_of(permit.objects, [&](const PermitObject& object) {
    return object.kind == ref.kind && object.name == ref.name && (object.ns.empty() || object.ns == ref.ns);
  });
}

}  // namespace

bool IsValid(const Permit& permit, const Standing& standing) {
  if (permit.spent || standing.now >= permit.expires) return false;
  const std::string incarnation = CurrentIncarnation(*standing.release);
  if (!permit.incarnation.empty()) return permit.incarnation == incarnation;
  if (const auto& tracking = standing.release->tracking) return tracking->created <= permit.created;
  // Not bound yet. Both times are the API server's, so no other clock is trusted.
  const auto& revisions = standing.release->revisions;
  return revisions.empty() || std::ranges::any_of(revisions, [&](const Revision& revision) {
           return revision.record.incarnation == incarnation && revision.record.created <= permit.created;
         });
}

const Permit* ReleasePermit(const Standing& standing) {
  const auto found = std::ranges::find_if(standing.permits, [&](const Permit& permit) {
    return permit.objects.empty() && IsValid(permit, standing);
  });
  return found == standing.permits.end() ? nullptr : &*found;
}

bool RemovalHolds(const Standing& standing) {
  const Release& release = *standing.release;
  if (!release.removal) return false;
  if (release.tracking) {
    // The deletion of the engine's object cannot be taken back.
    const bool wanted =
        release.tracking->present && release.binding && release.binding->intent == Intent::kWanted;
    return !wanted || standing.now - release.removal->began < kRemovalStartGrace;
  }
  const Revision* newest = release.Newest();
  if (newest == nullptr || IsUninstall(newest->record.status)) return true;
  // Something after the webhook may have refused that write, and a removal that never began must lapse.
  return standing.now - release.removal->began < kRemovalStartGrace;
}

const Removal* DataRemoval(const Standing& standing) {
  const std::optional<Removal>& removal = standing.release->removal;
  return removal && removal->covers_data && !removal->let_go && RemovalHolds(standing) ? &*removal : nullptr;
}

std::optional<Consent> UninstallConsent(const Standing& standing) {
  const Release& release = *standing.release;
  if (RemovalHolds(standing) && !release.removal->let_go)
    return Consent{.authority = release.removal->authority};
  if (const Permit* permit = ReleasePermit(standing)) return FromPermit(*permit);
  if (release.level == Level::kObserved) return Consent{.authority = "level Observed"};
  if (release.level == Level::kManaged && standing.desired.intent == Intent::kUnwanted) {
    return Consent{.authority = standing.desired.engine + " no longer wants it"};
  }
  if (release.level == Level::kManaged && standing.desired.intent == Intent::kReinstall) {
    return Consent{.authority = standing.desired.engine + " wants to install it anew"};
  }
  return std::nullopt;
}

std::optional<Consent> DataConsent(const Standing& standing, const LiveObject& object) {
  const Release& release = *standing.release;
  if (const Removal* removal = DataRemoval(standing);
      removal != nullptr && object.created <= removal->began) {
    return Consent{.authority = removal->authority};
  }
  for (const Permit& permit : standing.permits) {
    if (!IsValid(permit, standing)) continue;
    const bool whole = permit.objects.empty();
    // A permit by name must not outlast the object that had the name.
    const bool existed = object.created <= permit.created;
    if (whole ? existed || release.HasRecords() : existed && Names(permit, object.ref)) {
      return FromPermit(permit);
    }
  }
  return std::nullopt;
}

bool IsNamedByPermit(const Standing& standing, const ObjectRef& ref) {
  return std::ranges::any_of(standing.permits, [&](const Permit& permit) {
    return Names(permit, ref) && IsValid(permit, standing);
  });
}

std::string PermitCommand(const ReleaseKey& key) {
  return fmt::format("belay permit {} -n {} --for 10m", key.name, key.ns);
}

}  // namespace belay::decide
