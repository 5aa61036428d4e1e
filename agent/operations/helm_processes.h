// Looks among this machine's processes for a Helm that is changing a release.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "agent/model/object.h"

namespace belay::operations {

// Helm's verb when `argv` installs, upgrades, rolls back or uninstalls the release; otherwise empty.
// A command line need not show its namespace or cluster, so this errs towards a match.
std::string HelmVerbFor(std::span<const std::string> argv, const ReleaseKey& key);

// Such as "helm upgrade is running as process 4242".
std::vector<std::string> FindHelmProcesses(const ReleaseKey& key);

}  // namespace belay::operations
