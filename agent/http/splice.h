// Copies bytes both ways between a connection and a local port. For connection.cc only.
#pragma once

#include <array>
#include <boost/asio/write.hpp>
#include <memory>
#include <tuple>
#include <utility>

#include "agent/http/connection.h"

namespace belay::http {

// Ends when either side closes.
class Splice : public std::enable_shared_from_this<Splice> {
 public:
  using Tcp = boost::asio::ip::tcp;

  explicit Splice(std::shared_ptr<Socket> client)
      : client_{std::move(client)}, server_{std::make_shared<Socket>(client_.socket->get_executor())} {}

  void Start(std::uint16_t port) {
    server_.socket->async_connect({boost::asio::ip::address_v4::loopback(), port},
                                  [self = shared_from_this()](boost::system::error_code error) {
                                    if (error) return;
                                    std::ignore =
                                        self->server_.socket->set_option(Tcp::no_delay(true), error);
                                    self->Copy(self->client_, self->server_);
                                    self->Copy(self->server_, self->client_);
                                  });
  }

 private:
  struct Side {
    std::shared_ptr<Socket> socket;
    std::array<char, std::size_t{16} << 10> received{};
  };

  void Copy(Side& from, Side& to) {
    using boost::system::error_code;
    const auto on_written = [self = shared_from_this(), &from, &to](error_code error, std::size_t) {
      error ? self->Close() : self->Copy(from, to);
    };
    from.socket->async_read_some(boost::asio::buffer(from.received), [this, on_written, &from, &to](
                                                                         error_code error, std::size_t size) {
      if (error) return Close();
      boost::asio::async_write(*to.socket, boost::asio::buffer(from.received, size), on_written);
    });
  }

  void Close() {
    boost::system::error_code ignored;
    std::ignore = client_.socket->close(ignored);
    std::ignore = server_.socket->close(ignored);
  }

  Side client_;
  Side server_;
};

}  // namespace belay::http
