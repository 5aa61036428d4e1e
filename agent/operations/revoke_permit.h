// Takes a person's consent back.
#pragma once

#include "agent/operations/context.h"
#include "belay/v1/permit.pb.h"

namespace belay::operations {

// `key` is the permit's namespace and name.
absl::StatusOr<std::unique_ptr<Action>> MakeRevokePermit(Context& context, const Caller& caller,
                                                         ReleaseKey key, const v1::RevokePermitSpec& spec);

}  // namespace belay::operations
