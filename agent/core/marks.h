// Whose Helm's marks are. They name the namespace of a release's objects, which with Flux need not be that of
// its records. So several releases can ask for the same marks, and one of them has them.
#pragma once

#include <span>

#include "agent/model/live_data.h"
#include "agent/model/release.h"

namespace belay::core {

// The marks that its record asks for. That is only a tenant's word.
ReleaseKey MarkAskedFor(const Release& release);

// For LiveData::mark_owners.
std::map<ReleaseKey, ReleaseKey> FindMarkOwners(std::span<const std::shared_ptr<const Release>> releases);

// Sets Release::other_mark.
void UpdateMark(Release& release, const LiveData& live);

}  // namespace belay::core
