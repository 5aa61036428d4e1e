#include "agent/http/connection.h"

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>
#include <poll.h>
#include <spdlog/spdlog.h>

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/core/demangle.hpp>

namespace belay::http {
namespace {

namespace asio = boost::asio;
namespace wire = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Piece = std::array<char, std::size_t{16} << 10>;  // One TLS record.

// The parser takes a chunk's header or trailer only whole.
constexpr std::size_t kMaxUnparsedBytes = 4 * sizeof(Piece);

std::optional<std::chrono::milliseconds> TimeoutOf(const std::string& target) {
  for (absl::string_view part : absl::StrSplit(target, absl::ByAnyChar("?&"))) {
    absl::Duration length;
    if (absl::ConsumePrefix(&part, "timeout=") && absl::ParseDuration(part, &length) &&
        length > absl::ZeroDuration() && length <= absl::Hours(24)) {
      return absl::ToChronoMilliseconds(length);
    }
  }
  return std::nullopt;
}

// A handshake costs as much as many answers, so each turn of the I/O thread's loop starts only one.
void TakeTurns(const Socket::executor_type& io, std::shared_ptr<Service> service) {
  asio::post(io, [io, service = std::move(service)] {
    service->handshakes.front()();
    service->handshakes.pop_front();
    if (!service->handshakes.empty()) TakeTurns(io, service);
  });
}

// Copies bytes in one direction until either side closes, and then closes both.
void Copy(const std::shared_ptr<Socket>& from, const std::shared_ptr<Socket>& to,
          const std::shared_ptr<Piece>& piece = std::make_shared<Piece>()) {
  const auto on_done = [=](ErrorCode error, std::size_t) {
    if (!error) return Copy(from, to, piece);
    std::ignore = from->close(error);
    std::ignore = to->close(error);
  };
  from->async_read_some(asio::buffer(*piece), [=](ErrorCode error, std::size_t size) {
    if (error) return on_done(error, 0);
    asio::async_write(*to, asio::buffer(*piece, size), on_done);
  });
}

// Each step holds the only reference to the connection, which closes when a step starts no other. OpenSSL
// works on the socket itself, since Asio's TLS stream keeps 70 KB of buffers for an idle connection.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, std::shared_ptr<Service> service)
      : socket_(std::move(socket)), service_(std::move(service)) {
    service_->sockets.insert(&socket_);
  }

  ~Connection() {
    service_->sockets.erase(&socket_);
    Abandon();
  }

  void Start() {
    Allow(service_->options.io_timeout);
    Await(Socket::wait_read, service_->tls ? &Connection::QueueHandshake : &Connection::Open);
  }

 private:
  using Step = void (Connection::*)();

  // Shared by the copies of a Reply. Answers 500 if all of them go unused.
  struct Answer {
    ~Answer() { Send({.status = 500, .body = "internal error\n"}); }
    void Send(Response response) {
      if (sent.exchange(true)) return;
      const auto io = connection->socket_.get_executor();
      asio::post(io,
                 [self = std::move(connection), response = std::move(response)] { self->Respond(response); });
    }
    std::shared_ptr<Connection> connection;
    std::atomic<bool> sent = false;
  };

  void Abandon() {
    if (std::exchange(owed_, false) && !service_->stopped && service_->options.on_abandoned)
      service_->options.on_abandoned();
  }

  bool ClientHasClosed() {
    pollfd entry{.fd = socket_.native_handle(), .events = POLLRDHUP};
    return poll(&entry, 1, 0) > 0;
  }

  void Allow(std::chrono::milliseconds time) {
    timer_.expires_after(time);
    timer_.async_wait([weak = weak_from_this()](ErrorCode error) {
      if (const auto self = weak.lock(); self && !error) std::ignore = self->socket_.close(error);
    });
  }

  void Await(Socket::wait_type event, Step step) {
    socket_.async_wait(event, [self = shared_from_this(), step](ErrorCode error) {
      // Once closed, the descriptor's number may be another file's.
      if (!error && self->socket_.is_open()) ((*self).*step)();
    });
  }

  // After a call on `stream_` that made no progress.
  void Retry(Step step) {
    ERR_clear_error();
    if (BIO_should_retry(stream_.get()))
      Await(BIO_should_write(stream_.get()) ? Socket::wait_write : Socket::wait_read, step);
  }

  void QueueHandshake() {
    char first = 0;
    owed_ = recv(socket_.native_handle(), &first, 1, MSG_PEEK) == 1 && first == SSL3_RT_HANDSHAKE;
    if (!owed_) return;
    if (service_->handshakes.empty()) TakeTurns(socket_.get_executor(), service_);
    service_->handshakes.emplace_back([self = shared_from_this()] {
      if (self->socket_.is_open() && !self->ClientHasClosed()) self->Open();
    });
  }

  void Open() {
    stream_.reset(BIO_new_socket(socket_.native_handle(), BIO_NOCLOSE));
    if (!service_->tls) return Read();
    BIO* const tls = BIO_new_ssl(service_->tls->native_handle(), /*client=*/0);
    if (tls == nullptr) return;
    stream_.reset(BIO_push(tls, stream_.release()));
    Handshake();
  }

  void Handshake() {
    if (BIO_do_handshake(stream_.get()) <= 0) return Retry(&Connection::Handshake);
    owed_ = false;
    Read();
  }

  void Read() {
    while (!Parse()) {
      Piece piece;
      const int size = BIO_read(stream_.get(), piece.data(), piece.size());
      if (size <= 0) return Retry(&Connection::Read);
      input_.append(piece.data(), static_cast<std::size_t>(size));
    }
  }

  // Returns whether another step has taken over.
  bool Parse() {
    ErrorCode error;
    while (!input_.empty() && !error) {
      if (!parser_) {
        parser_ = std::make_unique<wire::request_parser<wire::string_body>>();
        parser_->body_limit(service_->options.body_limit);
        owed_ = true;
        Allow(service_->options.io_timeout);
      }
      const bool in_header = !parser_->is_header_done();
      input_.erase(0, parser_->put(asio::buffer(input_), error));
      if (error == wire::error::need_more && input_.size() <= kMaxUnparsedBytes) return false;
      if (error) {
        Reject(error);
      } else if (parser_->is_done()) {
        Dispatch();
        return true;
      } else if (in_header && boost::beast::iequals(parser_->get()[wire::field::expect], "100-continue")) {
        Send("HTTP/1.1 100 Continue\r\n\r\n", &Connection::Read);
        return true;
      }
    }
    return error.failed();
  }

  void Reject(ErrorCode error) {
    owed_ = false;
    Response response{.status = 400, .body = error.message() + "\n"};
    if (error == wire::error::body_limit) {
      response = {.status = 413,
                  .body = fmt::format("the body is longer than {} bytes\n", service_->options.body_limit)};
    } else if (error == wire::error::header_limit) {
      response = {.status = 431, .body = "the header is longer than 8 KiB\n"};
    }
    Send(Text(response, false), &Connection::Finish);
  }

  void Dispatch() {
    timer_.cancel();
    input_.shrink_to_fit();
    auto& message = parser_->get();
    const std::string target(message.target());
    Request request{.method = std::string(message.method_string()),
                    .path = target.substr(0, target.find('?')),
                    .body = std::move(message.body()),
                    .timeout = TimeoutOf(target)};
    deadline_ = request.timeout ? request.received + *request.timeout : Clock::time_point::max();
    auto answer = std::make_shared<Answer>();
    answer->connection = shared_from_this();
    service_->handlers.Post(
        [&handler = service_->handler, request = std::move(request), answer = std::move(answer)]() mutable {
          try {
            handler(std::move(request), [answer](Response response) { answer->Send(std::move(response)); });
          } catch (const std::exception& error) {
            // The text of a parser's exception can quote the body, which may hold a Secret.
            spdlog::error("the handler of a request threw {}", boost::core::demangle(typeid(error).name()));
          }
        });
  }

  void Respond(const Response& response) {
    if (!socket_.is_open()) return;
    if (response.may_be_late) owed_ = false;
    if (Clock::now() > deadline_ || ClientHasClosed()) Abandon();
    if (response.tunnel_to && !service_->tls) {
      tunnel_to_ = *response.tunnel_to;
      return Send(
          fmt::format("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {}\r\n\r\n",
                      std::string_view(parser_->get()[wire::field::upgrade])),
          &Connection::Tunnel);
    }
    const bool keep_alive = parser_->keep_alive() && parser_->get().version() > 10;
    Send(Text(response, keep_alive), keep_alive ? &Connection::Idle : &Connection::Finish);
  }

  std::string Text(const Response& response, bool keep_alive) const {
    return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}Content-Length: {}\r\n\r\n{}",
                       response.status,
                       std::string_view(wire::obsolete_reason(static_cast<wire::status>(response.status))),
                       response.content_type, keep_alive ? "" : "Connection: close\r\n", response.body.size(),
                       parser_->get().method() == wire::verb::head ? std::string_view() : response.body);
  }

  void Send(std::string text, Step then) {
    output_ = std::move(text);
    after_write_ = then;
    Allow(service_->options.io_timeout);
    Write();
  }

  void Write() {
    for (std::size_t size = 0; !output_.empty(); output_.erase(0, size)) {
      if (BIO_write_ex(stream_.get(), output_.data(), output_.size(), &size) <= 0)
        return Retry(&Connection::Write);
    }
    output_.shrink_to_fit();
    (this->*after_write_)();
  }

  void Idle() {
    owed_ = false;
    parser_.reset();
    Allow(service_->options.idle_timeout);
    Read();
  }

  void Tunnel() {
    owed_ = false;
    timer_.cancel();
    const std::shared_ptr<Socket> client(shared_from_this(), &socket_);
    const auto server = std::make_shared<Socket>(socket_.get_executor());
    server->async_connect({asio::ip::address_v4::loopback(), tunnel_to_}, [client, server](ErrorCode error) {
      if (error) return;
      std::ignore = server->set_option(asio::ip::tcp::no_delay(true), error);
      Copy(client, server);
      Copy(server, client);
    });
  }

  // Closing with unread input resets the connection, and the client could lose the response.
  void Finish() {
    owed_ = false;
    shutdown(socket_.native_handle(), SHUT_WR);
    Piece piece;
    const ssize_t size = read(socket_.native_handle(), piece.data(), piece.size());
    if (size > 0 || (size < 0 && errno == EAGAIN)) Await(Socket::wait_read, &Connection::Finish);
  }

  // Freeing a TLS stream would otherwise write to the descriptor, which may be closed by then.
  static void Free(BIO* stream) {
    SSL* tls = nullptr;
    if (BIO_get_ssl(stream, &tls) > 0) SSL_set_quiet_shutdown(tls, 1);
    BIO_free_all(stream);
    ERR_clear_error();
  }

  Socket socket_;
  const std::shared_ptr<Service> service_;
  asio::steady_timer timer_{socket_.get_executor()};
  std::unique_ptr<BIO, void (*)(BIO*)> stream_{nullptr, Free};
  std::string input_;
  std::string output_;
  Step after_write_ = nullptr;
  std::unique_ptr<wire::request_parser<wire::string_body>> parser_;
  Clock::time_point deadline_;
  // A handshake or a request has begun, and is neither answered nor counted as abandoned.
  bool owed_ = false;
  std::uint16_t tunnel_to_ = 0;
};

}  // namespace

void Serve(Socket socket, std::shared_ptr<Service> service) {
  ErrorCode error;
  std::ignore = socket.set_option(asio::ip::tcp::no_delay(true), error);
  if (!socket.native_non_blocking(true, error))
    std::make_shared<Connection>(std::move(socket), std::move(service))->Start();
}

}  // namespace belay::http
