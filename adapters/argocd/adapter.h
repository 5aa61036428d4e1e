// Reads the Argo CD Applications that deploy to the guarded cluster, from that cluster or from a hub.
#pragma once

#include <absl/status/statusor.h>

#include "adapters/argocd/application.h"
#include "adapters/options.h"
#include "agent/kube/client.h"
#include "agent/runtime/adapter.h"
#include "agent/runtime/tracker.h"

namespace belay::adapters::argocd {

// The result is a runtime::Tracker. Makes no request.
absl::StatusOr<std::unique_ptr<runtime::Adapter>> MakeAdapter(const kube::Client& guarded,
                                                              const Options& options);

// Reads an Application's objects in the guarded cluster. Whoever can write an Application can list anything
// in it, so only objects that bear its marks count.

// `tracking` is as ToTracking gives it, and the other arguments as in Tracker::Read.
absl::StatusOr<runtime::Tracker::Reading> ReadLive(const kube::Client& client,
                                                   kube::DiscoveryCache& discovery, const Release& release,
                                                   const Application& application, Tracking tracking,
                                                   bool with_sync);

}  // namespace belay::adapters::argocd
