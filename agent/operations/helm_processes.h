// Looks among this machine's processes for a Helm that is changing a release.
#pragma once

#include <string>
#include <vector>

#include "agent/model/object.h"

namespace belay::operations {

// Such as "helm upgrade is running as process 4242".
std::vector<std::string> FindHelmProcesses(const ReleaseKey& key);

}  // namespace belay::operations
