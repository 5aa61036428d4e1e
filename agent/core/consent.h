// Whether someone asked for a release, or one of its objects, to go.
#pragma once

#include <optional>
#include <string>

#include "agent/model/snapshot.h"

namespace belay::core {

struct Consent {
  std::string authority;   // In words, for the journal.
  bool by_person = false;  // An uninstall may then take data objects too.
  std::string permit;      // The DeletePermit to mark used, if one gave it.
};

// Unexpired, unspent, and made for the release as it is now installed.
bool IsValid(const Permit& permit, const ReleaseSnapshot& snapshot);

// A valid permit for the whole release, or null.
const Permit* ReleasePermit(const ReleaseSnapshot& snapshot);

// Whether an allowed removal still has its authority: under way, or finished with nothing installed since.
bool RemovalHolds(const ReleaseSnapshot& snapshot);

// The removal that holds and may take the release's data along, or null.
const Removal* DataRemoval(const ReleaseSnapshot& snapshot);

std::optional<Consent> UninstallConsent(const ReleaseSnapshot& snapshot);

// An engine's wish is no consent here: data goes only by a person's word.
std::optional<Consent> DataConsent(const ReleaseSnapshot& snapshot, const LiveObject& object);

bool IsNamedByPermit(const ReleaseSnapshot& snapshot, const ObjectRef& ref);

// "belay permit NAME -n NAMESPACE --for 10m"
std::string PermitCommand(const ReleaseKey& key);

}  // namespace belay::core
