// belay.v1.BelayService.
#pragma once

#include <functional>
#include <memory>

#include "agent/api/access.h"
#include "agent/operations/runner/runner.h"

namespace grpc {
class Service;
}

namespace belay::api {

using Authenticator = std::function<absl::StatusOr<operations::Caller>(const Presented&)>;

std::shared_ptr<grpc::Service> MakeService(operations::Context& context, operations::Runner& runner,
                                           Authenticator authenticate);

}  // namespace belay::api
