// The annotations by which Argo CD itself keeps a safe order, and asks before it deletes data.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "adapters/argocd/plugin/request.h"
#include "agent/model/object.h"

namespace belay::adapters::argocd {

// `ns` stands in for a missing namespace.
ObjectRef RefOf(const nlohmann::json& object, const std::string& ns);

// Only adds: what the user has set stays, and hooks are left alone.
void Annotate(std::vector<nlohmann::json>& objects, const Parameters& parameters);

}  // namespace belay::adapters::argocd
