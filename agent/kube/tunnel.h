// Reaches a port inside the cluster through the API server's proxy.
#pragma once

#include <absl/status/statusor.h>
#include <sys/socket.h>

#include "agent/base/crypto.h"
#include "agent/base/files.h"
#include "agent/kube/client.h"

namespace belay::kube {

// Listens on an abstract Unix socket, for this process alone. It serves one connection at a time, each over
// an HTTP upgrade of `path`.
class Tunnel {
 public:
  static absl::StatusOr<std::unique_ptr<Tunnel>> Open(Client client, std::string path);

  const std::string& socket_name() const { return socket_name_; }
  // How the latest connection ended.
  absl::Status status() const { return status_.Get(); }

 private:
  Tunnel(Client client, std::string path) : client_(std::move(client)), path_(std::move(path)) {}
  void Serve(const std::stop_token& stop);

  const Client client_;
  const std::string path_;
  const std::string socket_name_ = "belay-" + RandomHex(16);
  const Descriptor listener_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  Guarded<absl::Status> status_;
  TaskGroup serving_{1};
};

}  // namespace belay::kube
