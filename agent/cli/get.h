// `belay get values` and `belay get manifest`.
#pragma once

#include "agent/cli/flags.h"

namespace belay::cli {

void AddGet(Subcommand root, Options& options);

}  // namespace belay::cli
