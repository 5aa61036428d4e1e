// Renders an Application's folder as Argo CD itself would: a Helm chart, a kustomization or plain manifests.
#pragma once

#include <absl/status/statusor.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "adapters/argocd/plugin/request.h"

namespace belay::adapters::argocd {

struct Programs {
  std::string helm;
  std::string kustomize;
};

// An empty render is an error, since Argo CD would prune everything.
absl::StatusOr<std::vector<nlohmann::json>> Render(const Request& request, const Programs& programs);

}  // namespace belay::adapters::argocd
