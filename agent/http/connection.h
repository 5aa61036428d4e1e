// One client's connection to a Server. Everything here runs on the I/O thread.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <unordered_set>

#include "agent/http/server.h"

namespace belay::http {

using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, boost::asio::io_context::executor_type>;

// What a server and its connections share. It outlives the server for as long as a Reply is kept.
struct Service {
  Server::Options options;
  Handler handler;
  boost::asio::ip::tcp::acceptor acceptor;
  boost::asio::steady_timer accept_retry{acceptor.get_executor()};
  TaskGroup handlers{options.handler_threads};
  std::shared_ptr<boost::asio::ssl::context> tls;
  std::unordered_set<Socket*> sockets;
  std::deque<std::function<void()>> handshakes;  // Those that wait for their turn.
  bool stopped = false;
};

void Serve(Socket socket, std::shared_ptr<Service> service);

}  // namespace belay::http
