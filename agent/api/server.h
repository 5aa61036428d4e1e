// The agent's gRPC port: TLS, with the standard health and reflection services.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "agent/http/identity.h"
#include "agent/operations/runner/runner.h"

namespace belay::api {

class Server {
 public:
  // It accepts the client certificates that the API server does.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const std::string& listen, http::KeyPair key_pair,
                                                       operations::Context& context,
                                                       operations::Runner& runner);
  // Cuts the streams that are open.
  virtual ~Server() = default;

  virtual int port() const = 0;
  // For new connections. Thread-safe.
  virtual void SetKeyPair(http::KeyPair key_pair) = 0;
};

}  // namespace belay::api
