// Reads the Argo CD Applications that deploy to the guarded cluster, from that cluster or from a hub.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "adapters/options.h"
#include "agent/kube/client.h"
#include "agent/runtime/adapter.h"

namespace belay::adapters::argocd {

// The result is a runtime::Tracker. Makes no request.
absl::StatusOr<std::unique_ptr<runtime::Adapter>> MakeAdapter(const kube::Client& guarded,
                                                              const Options& options);

}  // namespace belay::adapters::argocd
