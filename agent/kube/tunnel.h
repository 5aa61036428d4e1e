// Reaches a port inside the cluster through the API server's proxy.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "agent/base/descriptor.h"
#include "agent/kube/client.h"

namespace belay::kube {

// Listens on an abstract Unix socket, for this process alone. It serves one connection at a time, each over
// an HTTP upgrade of `path`.
class Tunnel {
 public:
  static absl::StatusOr<std::unique_ptr<Tunnel>> Open(Client client, std::string path);
  Tunnel(Client client, std::string path, Descriptor listener, std::string socket_name);

  const std::string& socket_name() const { return socket_name_; }
  // How the latest connection ended.
  absl::Status status() const;

 private:
  void Serve(const std::stop_token& stop);

  const Client client_;
  const std::string path_;
  const Descriptor listener_;
  const std::string socket_name_;
  mutable Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  TaskGroup serving_{1};
};

}  // namespace belay::kube
