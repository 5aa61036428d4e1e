// Tells whose crds/ folder brought a CRD. Helm marks none, and its record has no trace of a subchart's. But
// it creates them just before a release's first record, and their field manager shows that Helm did.
#pragma once

#include <span>

#include "agent/model/live_data.h"
#include "agent/model/release.h"

namespace belay::core {

// Whether times that the API server stamped put the release's install just after the CRD's creation.
bool WasInstalledJustAfter(const Release& release, const LiveCrd& crd);

// Whether the release was installed after the CRD was made, with subcharts that may have it too.
bool MayHaveFoundInPlace(const Release& release, const LiveCrd& crd);

// Sets each CRD's installer and rival. A release keeps the CRDs that its ledger has, unless an install that
// ran at the same time has better evidence.
void FindInstallers(std::span<const std::shared_ptr<const Release>> releases, LiveCrds& crds);

}  // namespace belay::core
