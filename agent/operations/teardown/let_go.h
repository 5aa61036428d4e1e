// Ends a release and leaves its objects running, for another release to adopt if one is named.
#pragma once

#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

std::unique_ptr<Action> MakeLetGo(Context& context, const Caller& caller, ReleaseKey key,
                                  const v1::LetGoSpec& spec);

}  // namespace belay::operations
