// HTTP exchanges with one API server, on libcurl.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>

#include "agent/kube/client.h"
#include "agent/kube/config.h"

namespace belay::kube {

inline constexpr std::chrono::seconds kConnectTime{10};

struct Attempt {
  Credentials credentials;
  std::vector<std::string> headers;  // Whole lines that the caller has checked.
  std::chrono::milliseconds timeout;
};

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

  // Any HTTP status is a Response.
  absl::StatusOr<Response> Exchange(const Request& request, const Attempt& attempt,
                                    const std::stop_token& stop);

  // The same without waiting: `request.on_data` and then `on_end` run on `tasks`, whose Stop ends the
  // exchange.
  void Stream(const Request& request, const Attempt& attempt, std::shared_ptr<TaskGroup> tasks,
              std::function<void(const absl::StatusOr<Response>&)> on_end);

 private:
  // A multi handle, which keeps the socket open between requests and makes waits interruptible.
  using Connection = std::shared_ptr<void>;

  void CloseSpares();

  const Config& config_;
  Mutex mutex_;
  std::vector<Connection> idle_ ABSL_GUARDED_BY(mutex_);
  std::optional<Clock::time_point> close_at_ ABSL_GUARDED_BY(mutex_);
  TaskGroup closing_{1};
};

// The error for an HTTP status and its body, which is usually a Kubernetes Status object.
absl::Status ErrorFrom(int code, std::string_view body);

}  // namespace belay::kube
