// What a Helm release consists of, by its records and the journal.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "agent/model/release.h"
#include "agent/model/teardown.h"
#include "agent/operations/context.h"

namespace belay::teardown {

// An uninstalling record's description says how far a teardown got, to whichever belay comes next.
inline constexpr std::string_view kRunningHooks = "Deletion by belay in progress: pre-delete hooks";
inline constexpr std::string_view kRemovingObjects = "Deletion by belay in progress: removing objects";

absl::StatusOr<Composition> Compose(operations::Context& context, const operations::Caller& caller,
                                    const Release& release);

void AddClaimPrefixes(Composition& composition, const std::string& ns, const nlohmann::json& stateful_set);
// What hooks were seen to create, and what earlier teardowns traced.
void AddJournaledParts(Composition& composition, const Release& release);

}  // namespace belay::teardown
