// An HTTP/1.1 server, with or without TLS, for the webhook and the metrics port.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "agent/base/scheduler.h"
#include "agent/http/identity.h"

namespace belay::http {

struct Address {
  std::string host;  // Without brackets. Empty for ":8443", which stands for every address.
  std::uint16_t port = 0;
};

// Reads "host:port", "[::1]:port" or ":port".
absl::StatusOr<Address> SplitAddress(std::string_view address);

struct Request {
  std::string method;
  std::string path;  // Without the query.
  std::string body;
  // When its last byte came. It may since have waited for a thread.
  std::chrono::steady_clock::time_point received = Clock::now();
  // How long the client waits, from the "?timeout=3s" that the API server appends. It rounds up to seconds.
  std::optional<std::chrono::milliseconds> timeout;
};

struct Response {
  int status = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
  // Without TLS: answer 101, and from then on join the connection to this port of 127.0.0.1.
  std::optional<std::uint16_t> tunnel_to;
  bool may_be_late = false;  // Nothing depends on it, so on_abandoned is not called for it.
};

// May be called from any thread, also after the server is gone. Only the first call counts, and the client
// gets a 500 if every copy is destroyed without one, as by an exception.
using Reply = std::function<void(Response)>;
// Called on the scheduler's threads, several at once, and may block.
using Handler = std::function<void(Request, Reply)>;

struct Service;

class Server {
 public:
  struct Options {
    std::string listen;                             // As for SplitAddress. Port 0 takes any free port.
    int handler_threads = 2;                        // The most handlers that run at once.
    std::size_t body_limit = std::size_t{8} << 20;  // A longer body gets a 413.
    std::optional<KeyPair> tls;
    // For each of the handshake, reading a request and writing a response.
    std::chrono::milliseconds io_timeout = std::chrono::seconds(30);
    // Longer than the 90 s for which Go clients keep a connection, so that the client closes first.
    std::chrono::milliseconds idle_timeout = std::chrono::seconds(120);
    // Called once for each request that is answered after its client closed or its timeout passed, and for
    // each connection that ends within a handshake or a request. Must not block.
    std::function<void()> on_abandoned;
  };

  // Returns once the port accepts connections.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options, Handler handler);

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  // Closes every connection and waits only for the handlers that are running.
  ~Server();

  std::uint16_t port() const { return port_; }

  // New connections get this certificate. On an error the old one stays. Thread-safe.
  absl::Status SetKeyPair(const KeyPair& key_pair);

 private:
  explicit Server(std::shared_ptr<Service> service) : service_(std::move(service)) {}

  const std::shared_ptr<Service> service_;
  std::uint16_t port_ = 0;
};

}  // namespace belay::http
