// belay.v1.BelayService.
#pragma once

#include "agent/operations/runner/runner.h"

namespace grpc {
class ServerContext;
class Service;
class Status;
}  // namespace grpc

namespace belay::api {

class Logins;

using Authenticator = std::function<absl::StatusOr<operations::Caller>(const grpc::ServerContext&)>;

// The agent's Authenticator. Unauthenticated unless the cluster accepts the token or certificate, or `logins`
// the token.
absl::StatusOr<operations::Caller> Authenticate(const operations::Context& context, Logins& logins,
                                                const grpc::ServerContext& call);

// As in GetCallerResponse.rights, for requests by `client`.
inline constexpr int kRightsToChange = 3;
absl::StatusOr<std::vector<std::string>> RightsToChange(const kube::Client& client, const std::string& ns);

// Also gives `call` the trailer that names the reason.
grpc::Status ToGrpc(const absl::Status& status, grpc::ServerContext& call);

std::shared_ptr<grpc::Service> MakeService(operations::Context& context, operations::Runner& runner,
                                           Authenticator authenticate);

}  // namespace belay::api
