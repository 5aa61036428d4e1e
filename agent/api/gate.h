// Stands before the API on the agent's port. It finds out who is calling before a byte of the request is
// read, and bounds what all callers together have in flight.
#pragma once

#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/impl/service_type.h>

#include "agent/api/service.h"
#include "agent/base/budget.h"

namespace belay::api {

class Gate final : public grpc::Service {
 public:
  // Serves every method that BelayService has.
  Gate(operations::Context& context, operations::Runner& runner, Authenticator authenticate);

 private:
  class Handler;
  struct User;
  using Call = grpc::internal::MethodHandler::HandlerParameter;

  // An error means that the method was not called.
  absl::Status Pass(const google::protobuf::MethodDescriptor& method, const Call& call);
  // Null when that user has too many calls open. Each copy counts as one call.
  std::shared_ptr<User> Enter(const std::string& name);

  const Authenticator authenticate_;
  const std::shared_ptr<grpc::Service> service_;
  Mutex mutex_;
  std::map<std::string, std::weak_ptr<User>> users_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace belay::api
