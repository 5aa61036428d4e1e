// belay.v1.BelayService.
#pragma once

#include "agent/operations/runner/runner.h"

namespace grpc {
class ServerContext;
class Service;
}  // namespace grpc

namespace belay::api {

using Authenticator = std::function<absl::StatusOr<operations::Caller>(const grpc::ServerContext&)>;

// The agent's Authenticator. Unauthenticated unless the cluster accepts the token or certificate.
absl::StatusOr<operations::Caller> Authenticate(const operations::Context& context,
                                                const grpc::ServerContext& call);

std::shared_ptr<grpc::Service> MakeService(operations::Context& context, operations::Runner& runner,
                                           Authenticator authenticate);

}  // namespace belay::api
