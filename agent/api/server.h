// The agent's gRPC port: TLS, with the standard health and reflection services.
#pragma once

#include <absl/status/status.h>
#include <grpcpp/server.h>

#include <memory>
#include <optional>
#include <string>

#include "agent/http/identity.h"
#include "agent/kube/watch.h"
#include "agent/operations/runner/runner.h"

namespace belay::api {

class RenewableCredentials;

class Server {
 public:
  // Cuts the streams that are open.
  ~Server();

  // Call it first, and once. It accepts the client certificates that the API server does.
  absl::Status Listen(const std::string& listen, http::KeyPair key_pair, operations::Context& context,
                      operations::Runner& runner);
  int port() const { return port_; }
  // For new connections. Thread-safe.
  void SetKeyPair(http::KeyPair key_pair);

 private:
  int port_ = 0;
  std::shared_ptr<RenewableCredentials> credentials_;
  std::shared_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<kube::Watcher> client_ca_watcher_;
};

}  // namespace belay::api
