// The trash's part in `belay delete`.
#pragma once

#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

// Has the trash made ready before `teardown` runs, and says what goes there. With `spec.purge`, it then
// empties it. `checkpoint` is as for the teardown.
std::unique_ptr<Action> WithTrash(Context& context, const Caller& caller, ReleaseKey key,
                                  const v1::DeleteSpec& spec, std::unique_ptr<Action> teardown,
                                  const json& checkpoint = nullptr);

}  // namespace belay::operations
