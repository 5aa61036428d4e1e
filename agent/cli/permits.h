// belay permits.
#pragma once

#include "agent/cli/commands.h"

namespace belay::cli {

void AddPermits(Subcommand root, Options& options);

// One cluster's, in the connection's namespace.
absl::StatusOr<v1::ListPermitsResponse> FetchPermits(Connection& connection);
std::vector<std::string> PermitHeader(bool with_namespace);
std::vector<std::vector<std::string>> PermitRows(const v1::ListPermitsResponse& list, bool with_namespace);

}  // namespace belay::cli
