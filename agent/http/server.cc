#include "agent/http/server.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <charconv>
#include <csignal>
#include <future>
#include <thread>

#include "agent/base/status.h"
#include "agent/http/connection.h"

namespace belay::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr std::chrono::milliseconds kAcceptRetry{100};

// The one thread of all servers. It never ends, so a Reply can always be posted to it.
asio::io_context& Io() {
  static asio::io_context* const io = [] {
    // A burst takes a descriptor for each request, and the usual soft limit is 1,024.
    if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
      files.rlim_cur = files.rlim_max;
      setrlimit(RLIMIT_NOFILE, &files);
    }
    // OpenSSL writes to sockets without MSG_NOSIGNAL.
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    auto* const context = new asio::io_context(1);
    context->get_executor().on_work_started();
    std::thread([context] { context->run(); }).detach();
    return context;
  }();
  return *io;
}

tcp::endpoint Resolve(const Address& address) {
  if (address.host.empty()) {
    // An IPv6 socket takes both families, but a kernel can be built without it.
    ErrorCode no_v6;
    no_v6 = Socket(Io()).open(tcp::v6(), no_v6);
    return {no_v6 ? tcp::v4() : tcp::v6(), address.port};
  }
  const auto found =
      tcp::resolver(Io()).resolve(address.host, std::to_string(address.port), tcp::resolver::numeric_service);
  const auto v4 = std::find_if(found.begin(), found.end(),
                               [](const auto& entry) { return entry.endpoint().address().is_v4(); });
  return (v4 == found.end() ? found.begin() : v4)->endpoint();
}

void Accept(const std::shared_ptr<Service>& service) {
  if (service->stopped) return;
  service->acceptor.async_accept(Io().get_executor(), [service](ErrorCode error, Socket socket) {
    if (service->stopped) return;
    if (error) {
      // Such as running out of file descriptors, which an immediate retry would spin on.
      spdlog::warn("cannot accept a connection on {}: {}", service->options.listen, error.message());
      service->accept_retry.expires_after(kAcceptRetry);
      return service->accept_retry.async_wait([service](ErrorCode) { Accept(service); });
    }
    Serve(std::move(socket), service);
    Accept(service);
  });
}

}  // namespace

absl::StatusOr<Address> SplitAddress(std::string_view address) {
  const auto invalid = [&](std::string_view why) {
    return InvalidArgument("\"{}\" is not HOST:PORT: {}", address, why);
  };
  const std::size_t colon = address.rfind(':');
  if (colon == std::string_view::npos || address.ends_with(']')) return invalid("it has no port");

  std::string_view host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find_first_of(":[]") != std::string_view::npos) {
    return invalid("write no scheme, and put an IPv6 address in brackets");
  }
  Address split{.host = std::string(host)};
  const std::string_view port = address.substr(colon + 1);
  const auto [end, error] = std::from_chars(port.begin(), port.end(), split.port);
  if (error != std::errc() || end != port.end()) return invalid("the port must be a number from 0 to 65535");
  return split;
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, Handler handler) try {
  if (options.handler_threads < 1) return InvalidArgument("a server needs a handler thread");
  BELAY_ASSIGN_OR_RETURN(const Address address, SplitAddress(options.listen));
  const std::shared_ptr<Service> service(
      new Service{.options = options, .handler = std::move(handler), .acceptor = tcp::acceptor(Io())});
  std::unique_ptr<Server> server(new Server(service));
  if (options.tls) BELAY_RETURN_IF_ERROR(server->SetKeyPair(*options.tls));
  const tcp::endpoint endpoint = Resolve(address);
  tcp::acceptor& acceptor = service->acceptor;
  acceptor.open(endpoint.protocol());
  acceptor.set_option(tcp::acceptor::reuse_address(true));
  if (endpoint.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false));
  acceptor.bind(endpoint);
  acceptor.listen();
  server->port_ = acceptor.local_endpoint().port();
  asio::post(Io(), [service] { Accept(service); });
  return server;
} catch (const boost::system::system_error& error) {
  return Unavailable("cannot listen on {}: {}", options.listen, error.code().message());
}

Server::~Server() {
  std::promise<void> closed;
  const std::future<void> done = closed.get_future();
  asio::post(Io(), [service = service_, closed = std::move(closed)]() mutable {
    ErrorCode ignored;
    service->stopped = true;
    std::ignore = service->acceptor.close(ignored);
    for (Socket* socket : service->sockets) std::ignore = socket->close(ignored);
    closed.set_value();
  });
  done.wait();
  service_->handlers.Stop();
  service_->handler = nullptr;
}

absl::Status Server::SetKeyPair(const KeyPair& key_pair) {
  if (!service_->options.tls) return FailedPrecondition("the server was started without TLS");
  auto context = std::make_shared<asio::ssl::context>(asio::ssl::context::tls_server);
  SSL_CTX* const native = context->native_handle();
  SSL_CTX_set_min_proto_version(native, TLS1_2_VERSION);
  SSL_CTX_set_mode(native, SSL_MODE_RELEASE_BUFFERS);
  // The API server resumes no session.
  SSL_CTX_set_session_cache_mode(native, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(native, 0);
  ErrorCode error;
  error = context->use_certificate_chain(asio::buffer(key_pair.certificate), error);
  if (!error)
    error = context->use_private_key(asio::buffer(key_pair.private_key), asio::ssl::context::pem, error);
  if (error) return absl::InvalidArgumentError("cannot use the TLS key pair: " + error.message());
  // Open connections keep the old context alive through OpenSSL's reference count.
  asio::post(Io(), [service = service_, context = std::move(context)] { service->tls = context; });
  return absl::OkStatus();
}

}  // namespace belay::http
