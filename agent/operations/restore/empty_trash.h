// `belay trash empty`: has volumes in the trash erased now.
#pragma once

#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

std::unique_ptr<Action> MakeEmptyTrash(Context& context, const Caller& caller, ReleaseKey key,
                                       const v1::EmptyTrashSpec& spec);

}  // namespace belay::operations
