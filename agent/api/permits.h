// What the API tells of DeletePermits and ReleasePolicies.
#pragma once

#include "agent/api/reads.h"

namespace belay::api {

absl::StatusOr<v1::ListPermitsResponse> ListPermits(Context& context, const Caller& caller,
                                                    const v1::ListPermitsRequest& request);

// The checks "permit" and "policy" of `belay doctor`, as far as the caller may list those kinds. With no
// agent, the releases must have been read.
std::vector<v1::Finding> DiagnoseRules(Context& context, const Caller& caller,
                                       const v1::DiagnoseRequest& request);

}  // namespace belay::api
