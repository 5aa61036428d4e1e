// The checks behind `belay doctor`.
#pragma once

#include "agent/operations/context.h"
#include "belay/v1/service.pb.h"

namespace belay::api {

v1::DiagnoseResponse Diagnose(operations::Context& context, const operations::Caller& caller,
                              const v1::DiagnoseRequest& request);

}  // namespace belay::api
