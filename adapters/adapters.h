// The one place that knows every engine.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "adapters/options.h"
#include "agent/inventory/adapter.h"
#include "agent/kube/client.h"

namespace belay::adapters {

using Adapters = std::vector<std::unique_ptr<inventory::Adapter>>;

// `guarded` is the cluster that has the releases, and `home` the one that the kubeconfig names. They differ
// for an agent in a management cluster. Makes no request.
absl::StatusOr<Adapters> MakeAdapters(const kube::Client& guarded, const kube::Client& home,
                                      const Options& options);

}  // namespace belay::adapters
