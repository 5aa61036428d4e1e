// Reads an Application's objects in the guarded cluster. Whoever can write an Application can list anything
// in it, so only objects that bear its marks count.
#pragma once

#include <absl/status/statusor.h>

#include "adapters/argocd/application.h"
#include "agent/runtime/tracker.h"

namespace belay::adapters::argocd {

// `tracking` is as ToTracking gives it, and the other arguments as in Tracker::Read.
absl::StatusOr<runtime::Tracker::Reading> ReadLive(const kube::Client& client,
                                                   kube::DiscoveryCache& discovery, const Release& release,
                                                   const Application& application, Tracking tracking,
                                                   bool with_sync);

}  // namespace belay::adapters::argocd
