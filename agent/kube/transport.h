// HTTP exchanges with one API server, on libcurl.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "agent/base/descriptor.h"
#include "agent/kube/client.h"
#include "agent/kube/config.h"

namespace belay::kube {

struct Response {
  int code = 0;
  std::string body;
  std::chrono::seconds retry_after{0};

  bool ok() const { return code / 100 == 2; }
};

// Thread-safe. `config` must outlive it.
class Transport {
 public:
  explicit Transport(const Config& config);
  ~Transport();

  // Any HTTP status is a Response. `headers` are whole lines that the caller has checked.
  absl::StatusOr<Response> Exchange(const Request& request, std::vector<std::string> headers,
                                    const Credentials& credentials, std::chrono::milliseconds timeout,
                                    const std::stop_token& stop);

  // Upgrades a GET of `path`, and copies bytes between the server and `local` until either closes.
  absl::Status Relay(const std::string& path, const Credentials& credentials, const Descriptor& local,
                     const std::stop_token& stop);

 private:
  class Connection;

  const Config& config_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

// The error for an HTTP status and its body, which is usually a Kubernetes Status object.
absl::Status ErrorFrom(int code, std::string_view body);

}  // namespace belay::kube
