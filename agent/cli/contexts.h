// --contexts and --all-contexts: asks several clusters at once, and prints one table.
#pragma once

#include "agent/cli/listing.h"

namespace belay::cli {

void AddContextFlags(Subcommand root, GlobalOptions& global);

// Why they cannot be used as given, or nothing. `command` is its words, each after a space.
std::string ContextFlagsFault(std::string_view command, const Options& options);

// A cluster that fails, or has not answered in time, is a row and makes the status kError.
Outcome ShowAcrossContexts(const Options& options, const Lister& lister);

}  // namespace belay::cli
