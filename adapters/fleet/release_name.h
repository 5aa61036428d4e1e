#pragma once

#include <string>

namespace belay::adapters::fleet {

// The name that Fleet gives the release of a BundleDeployment that sets none.
std::string ReleaseName(const std::string& bundle_deployment);

}  // namespace belay::adapters::fleet
