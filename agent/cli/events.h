// `belay events`.
#pragma once

#include "agent/cli/commands.h"

namespace belay::cli {

void AddEvents(Subcommand root, Options& options);

// One cluster's events, oldest first. It has a page token when --limit left older ones out.
absl::StatusOr<v1::ListEventsResponse> FetchEvents(Connection& connection, const Options& options);

std::vector<std::string> EventHeader(bool with_namespace);
// One row for each event, and one more for each further line of a hook's log.
std::vector<std::vector<std::string>> EventRows(
    const google::protobuf::RepeatedPtrField<v1::ReleaseEvent>& events, bool with_namespace);

}  // namespace belay::cli
