// `belay journal backup`, `backups` and `restore`.
#pragma once

#include "agent/cli/flags.h"

namespace belay::cli {

void AddBackups(Subcommand journal, Options& options);

}  // namespace belay::cli
