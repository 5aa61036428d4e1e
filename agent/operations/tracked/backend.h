// Keeps the journal, the guard and the engine in step with the teardown of a tracked release.
#pragma once

#include <memory>
#include <string>

#include "agent/model/snapshot.h"
#include "agent/operations/teardown/executor.h"

namespace belay::operations {

// It refers to the first four arguments. `snapshot` is the one that the plan was made from.
std::unique_ptr<teardown::TeardownBackend> MakeTrackedBackend(Context& context, const Caller& caller,
                                                              Execution& execution,
                                                              const ReleaseSnapshot& snapshot,
                                                              std::string reason, Seconds timeout);

}  // namespace belay::operations
