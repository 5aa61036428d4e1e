// Keeps the journal, the guard and the engine in step with the teardown of a tracked release.
#pragma once

#include <memory>
#include <string>

#include "agent/model/standing.h"
#include "agent/operations/teardown/executor.h"

namespace belay::operations {

// It refers to the first four arguments. `standing` is the one that the plan was made from.
std::unique_ptr<teardown::Bookkeeper> MakeTrackedBooks(Context& context, const Caller& caller,
                                                       Execution& execution, const Standing& standing,
                                                       std::string reason, Seconds timeout);

}  // namespace belay::operations
