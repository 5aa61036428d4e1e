// Runs delete hooks as Helm does, within deadlines.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"

namespace belay::teardown {

// Runs in order those that are not done yet. A REASON_HOOK_FAILED or REASON_HOOK_UNRUNNABLE refusal when one
// stops the teardown. However it ends, no Job or Pod of theirs is left.
absl::Status RunHooks(const Run& run, const Reader& reader, const std::string& event,
                      const std::vector<DeleteHook>& hooks);

// Deletes what this teardown's hooks added, except for data, and forgets that they ran.
absl::Status UndoHooks(const Run& run, const Reader& reader);

// Whether the hook needs a node.
bool RunsPod(const DeleteHook& hook);

}  // namespace belay::teardown
