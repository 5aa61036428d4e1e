#include "agent/http/server.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <boost/beast/ssl/ssl_stream.hpp>
#include <boost/core/demangle.hpp>
#include <charconv>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include "agent/base/status.h"
#include "agent/http/splice.h"

namespace belay::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace wire = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using PlainStream = beast::basic_stream<tcp, asio::io_context::executor_type>;
using TlsStream = beast::ssl_stream<PlainStream>;

// One TLS record. Beast reads only as much as the buffer has room for, which starts at 512 bytes.
constexpr std::size_t kReadBytes = std::size_t{16} << 10;
// Bounds the buffer, which has to hold a whole chunk header or trailer.
constexpr std::size_t kMaxBufferBytes = 4 * kReadBytes;
constexpr std::chrono::milliseconds kAcceptRetry{100};

// What every connection of one server shares.
struct Service {
  Server::Options options;
  Handler handler;
  asio::thread_pool* pool = nullptr;
};

Response CallHandler(const Handler& handler, const Request& request) {
  try {
    return handler(request);
  } catch (const std::exception& error) {
    // The text of a parser's exception can quote the body, which may hold a Secret.
    spdlog::error("the handler of {} threw {}", request.path, boost::core::demangle(typeid(error).name()));
  } catch (...) {
    spdlog::error("the handler of {} threw", request.path);
  }
  return {.status = 500, .body = "internal error\n"};
}

// Each step holds the only reference to the connection, which closes when a step starts no other.
template <typename Stream>
class Connection : public std::enable_shared_from_this<Connection<Stream>> {
 public:
  Connection(Stream stream, const Service& service) : stream_(std::move(stream)), service_(service) {
    buffer_.reserve(kReadBytes);
  }

  void Start() {
    Allow(service_.options.io_timeout);
    if constexpr (std::is_same_v<Stream, TlsStream>) {
      stream_.async_handshake(asio::ssl::stream_base::server, [self = this->shared_from_this()](ErrorCode e) {
        if (!e) return self->ReadHeader();
        spdlog::debug("TLS handshake failed: {}", e.message());
      });
    } else {
      ReadHeader();
    }
  }

 private:
  using Step = void (Connection::*)(ErrorCode);

  // One handler type for every step, so that Beast's operations are each compiled once.
  auto Then(Step step) {
    return [self = this->shared_from_this(), step](ErrorCode error, std::size_t) { ((*self).*step)(error); };
  }

  void Allow(std::chrono::milliseconds time) { beast::get_lowest_layer(stream_).expires_after(time); }

  void ReadHeader() {
    parser_ = std::make_unique<wire::request_parser<wire::string_body>>();
    parser_->body_limit(service_.options.body_limit);
    wire::async_read_header(stream_, buffer_, *parser_, Then(&Connection::OnHeader));
  }

  void OnHeader(ErrorCode error) {
    if (error) return Reject(error);
    Allow(service_.options.io_timeout);
    if (!beast::iequals(parser_->get()[wire::field::expect], "100-continue")) return ReadBody({});
    response_ = {wire::status::continue_, parser_->get().version()};
    wire::async_write(stream_, response_, Then(&Connection::ReadBody));
  }

  void ReadBody(ErrorCode error) {
    if (!error) wire::async_read(stream_, buffer_, *parser_, Then(&Connection::OnRequest));
  }

  void OnRequest(ErrorCode error) {
    if (error) return Reject(error);
    auto& message = parser_->get();
    const std::string_view target = message.target();
    Request request{.method = std::string(message.method_string()),
                    .path = std::string(target.substr(0, target.find('?'))),
                    .body = std::move(message.body())};
    asio::post(*service_.pool, [self = this->shared_from_this(), request = std::move(request)]() mutable {
      Response response = CallHandler(self->service_.handler, request);
      const auto io = self->stream_.get_executor();
      asio::post(io, [connection = std::move(self), response = std::move(response)]() mutable {
        connection->Respond(std::move(response), connection->parser_->keep_alive());
      });
    });
  }

  void Reject(ErrorCode error) {
    if (error == wire::error::body_limit) {
      Respond({.status = 413,
               .body = fmt::format("the body is longer than {} bytes\n", service_.options.body_limit)},
              false);
    } else if (error == wire::error::header_limit) {
      Respond({.status = 431, .body = "the header is longer than 8 KiB\n"}, false);
    } else if (error.category() == make_error_code(wire::error::bad_method).category() &&
               error != wire::error::end_of_stream) {
      Respond({.status = 400, .body = error.message() + "\n"}, false);
    }
  }

  void Tunnel(std::uint16_t port) {
    response_ = {wire::status::switching_protocols, parser_->get().version()};
    response_.set(wire::field::connection, "Upgrade");
    response_.set(wire::field::upgrade, parser_->get()[wire::field::upgrade]);
    tunnel_to_ = port;
    wire::async_write(stream_, response_, Then(&Connection::OnSwitched));
  }

  void OnSwitched(ErrorCode error) {
    if (!error)
      std::make_shared<Splice>(beast::get_lowest_layer(stream_).release_socket())->Start(tunnel_to_);
  }

  void Respond(Response response, bool keep_alive) {
    if (response.tunnel_to && std::is_same_v<Stream, PlainStream>) return Tunnel(*response.tunnel_to);
    response_ = {static_cast<wire::status>(response.status), parser_->get().version()};
    response_.set(wire::field::content_type, response.content_type);
    response_.keep_alive(keep_alive);
    response_.content_length(response.body.size());
    if (parser_->get().method() != wire::verb::head) response_.body() = std::move(response.body);
    Allow(service_.options.io_timeout);
    wire::async_write(stream_, response_, Then(&Connection::OnResponse));
  }

  void OnResponse(ErrorCode error) {
    if (error) return;
    if (response_.keep_alive()) {
      response_ = {};
      Allow(service_.options.idle_timeout);
      return ReadHeader();
    }
    error = beast::get_lowest_layer(stream_).socket().shutdown(tcp::socket::shutdown_send, error);
    buffer_.clear();
    Drain(error);
  }

  // Closing with unread input resets the connection, and the client could lose the response.
  void Drain(ErrorCode error) {
    if (error) return;
    beast::get_lowest_layer(stream_).async_read_some(buffer_.prepare(kReadBytes), Then(&Connection::Drain));
  }

  Stream stream_;
  const Service& service_;
  beast::flat_buffer buffer_{kMaxBufferBytes};
  std::unique_ptr<wire::request_parser<wire::string_body>> parser_;
  wire::response<wire::string_body> response_;
  std::uint16_t tunnel_to_ = 0;
};

class BeastServer final : public Server {
 public:
  BeastServer(const Options& options, Handler handler)
      : service_{.options = options, .handler = std::move(handler)},
        pool_(static_cast<std::size_t>(options.handler_threads)) {
    service_.pool = &pool_;
  }

  ~BeastServer() override {
    io_.stop();
    if (thread_.joinable()) thread_.join();
    pool_.stop();
    pool_.join();
  }

  absl::Status Listen(const Address& address) {
    try {
      const tcp::endpoint endpoint = Resolve(address);
      acceptor_.open(endpoint.protocol());
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      if (endpoint.address().is_v6()) acceptor_.set_option(asio::ip::v6_only(false));
      acceptor_.bind(endpoint);
      acceptor_.listen();
      port_ = acceptor_.local_endpoint().port();
    } catch (const boost::system::system_error& error) {
      return absl::UnavailableError(
          fmt::format("cannot listen on {}: {}", service_.options.listen, error.code().message()));
    }
    Accept();
    thread_ = std::thread([this] { io_.run(); });
    return absl::OkStatus();
  }

  std::uint16_t port() const override { return port_; }

  absl::Status SetKeyPair(const KeyPair& key_pair) override {
    if (!service_.options.tls) return absl::FailedPreconditionError("the server was started without TLS");
    auto context = std::make_unique<asio::ssl::context>(asio::ssl::context::tls_server);
    SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
    ErrorCode error;
    error = context->use_certificate_chain(asio::buffer(key_pair.certificate), error);
    if (!error)
      error = context->use_private_key(asio::buffer(key_pair.private_key), asio::ssl::context::pem, error);
    if (error) return absl::InvalidArgumentError("cannot use the TLS key pair: " + error.message());
    const std::scoped_lock lock(tls_mutex_);
    // Open connections keep the old context alive through OpenSSL's reference count.
    tls_ = std::move(context);
    return absl::OkStatus();
  }

 private:
  tcp::endpoint Resolve(const Address& address) {
    if (address.host.empty()) {
      // An IPv6 socket takes both families, but a kernel can be built without it.
      ErrorCode no_v6;
      no_v6 = tcp::acceptor(io_).open(tcp::v6(), no_v6);
      return {no_v6 ? tcp::v4() : tcp::v6(), address.port};
    }
    const auto found = tcp::resolver(io_).resolve(address.host, std::to_string(address.port),
                                                  tcp::resolver::numeric_service);
    const auto v4 = std::find_if(found.begin(), found.end(),
                                 [](const auto& entry) { return entry.endpoint().address().is_v4(); });
    return (v4 == found.end() ? found.begin() : v4)->endpoint();
  }

  void Accept() {
    acceptor_.async_accept(io_.get_executor(), [this](ErrorCode error, PlainStream::socket_type socket) {
      if (error) {
        // Such as running out of file descriptors, which an immediate retry would spin on.
        spdlog::warn("cannot accept a connection on port {}: {}", port_, error.message());
        retry_.expires_after(kAcceptRetry);
        return retry_.async_wait([this](ErrorCode) { Accept(); });
      }
      std::ignore = socket.set_option(tcp::no_delay(true), error);
      Serve(PlainStream(std::move(socket)));
      Accept();
    });
  }

  void Serve(PlainStream stream) {
    const std::scoped_lock lock(tls_mutex_);
    if (tls_) {
      std::make_shared<Connection<TlsStream>>(TlsStream(std::move(stream), *tls_), service_)->Start();
    } else {
      std::make_shared<Connection<PlainStream>>(std::move(stream), service_)->Start();
    }
  }

  Service service_;
  std::mutex tls_mutex_;
  std::unique_ptr<asio::ssl::context> tls_;
  asio::io_context io_{1};
  asio::thread_pool pool_;  // Its queue holds connections, so it must be destroyed before `io_`.
  tcp::acceptor acceptor_{io_};
  asio::steady_timer retry_{io_};
  std::uint16_t port_ = 0;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<Address> SplitAddress(std::string_view address) {
  const auto invalid = [&](std::string_view why) {
    return absl::InvalidArgumentError(fmt::format("\"{}\" is not HOST:PORT: {}", address, why));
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

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, Handler handler) {
  if (options.handler_threads < 1) return absl::InvalidArgumentError("a server needs a handler thread");
  BELAY_ASSIGN_OR_RETURN(const Address address, SplitAddress(options.listen));
  auto server = std::make_unique<BeastServer>(options, std::move(handler));
  if (options.tls) {
    BELAY_RETURN_IF_ERROR(server->SetKeyPair(*options.tls));
  }
  BELAY_RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace belay::http
