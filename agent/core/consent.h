// Whether someone asked for a release, or one of its objects, to go.
#pragma once

#include "agent/model/denial.h"
#include "agent/model/snapshot.h"

namespace belay::core {

struct Consent {
  Authority authority;
  bool under_way = false;  // It is that of a removal which has begun.

  // Whether acting on it uses a permit.
  bool uses_permit() const { return !under_way && authority.kind == Authority::Kind::kPermit; }
};

// Whether it was made for the release as it is now installed.
bool IsForInstall(const Permit& permit, const Release& release);

// That, and neither expired, spent nor revoked.
bool IsValid(const Permit& permit, const ReleaseSnapshot& snapshot);

// A valid permit for the whole release, or null.
const Permit* ReleasePermit(const ReleaseSnapshot& snapshot);

// Whether an allowed removal still has its authority: under way, or finished with nothing installed since.
bool RemovalHolds(const ReleaseSnapshot& snapshot);

// The removal that holds and may take the release's data along, or null.
const Removal* DataRemoval(const ReleaseSnapshot& snapshot);

// Whether a teardown has ended. Its hooks and operators could delete any claim, but those that it kept are
// guarded again.
bool IsPlanDone(const Release& release);

std::optional<Consent> UninstallConsent(const ReleaseSnapshot& snapshot);

// An engine's wish is no consent here: data goes only by a person's word, and what is marked to be kept only
// by a word that names it.
std::optional<Consent> DataConsent(const ReleaseSnapshot& snapshot, const LiveObject& object);

bool IsNamedByPermit(const ReleaseSnapshot& snapshot, const ObjectRef& ref);

}  // namespace belay::core
