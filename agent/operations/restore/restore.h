// Brings a release back as it was before a loss. docs/trash.md has the steps.
#pragma once

#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

// A sequel only goes on with a restore that has begun.
std::unique_ptr<Action> MakeRestore(Context& context, const Caller& caller, ReleaseKey key,
                                    const v1::RestoreSpec& spec, bool sequel = false);

}  // namespace belay::operations
