// Both ways of serving the API: on the agent's port, and inside the command line.
#pragma once

#include <absl/status/status.h>
#include <grpcpp/server.h>

#include "agent/http/identity.h"
#include "agent/kube/watch.h"
#include "agent/operations/runner/runner.h"

namespace belay::api {

class Logins;
class RenewableCredentials;

// With TLS, and the standard health and reflection services.
class Server {
 public:
  // Cuts the streams that are open.
  ~Server();

  // Call it first, and once. It accepts the client certificates that the API server does.
  absl::Status Listen(const std::string& listen, http::KeyPair key_pair, operations::Context& context,
                      operations::Runner& runner, Logins& logins);
  int port() const { return port_; }
  // For new connections. Thread-safe.
  void SetKeyPair(http::KeyPair key_pair);

 private:
  int port_ = 0;
  std::shared_ptr<RenewableCredentials> credentials_;
  std::shared_ptr<grpc::Service> service_;
  std::shared_ptr<grpc::Service> open_services_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<kube::Watcher> client_ca_watcher_;
};

// With this process's own rights and a local journal, for use with no agent.
class LocalService {
 public:
  // Makes no request. Several processes may share `journal_dir`, which is created when absent.
  static absl::StatusOr<std::unique_ptr<LocalService>> Start(const kube::Client& client,
                                                             const std::filesystem::path& journal_dir,
                                                             const std::string& helm,
                                                             bool beside_agent = false);
  // Cancels the operations that are running, and waits for them.
  virtual ~LocalService() = default;

  // Needs no credentials.
  virtual std::shared_ptr<grpc::Channel> channel() = 0;
};

}  // namespace belay::api
