#include "agent/kube/tunnel.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <poll.h>
#include <sys/un.h>

#include <cstddef>

#include "agent/base/status.h"
#include "agent/kube/transfer.h"

namespace belay::kube {
namespace {

constexpr int kSwitchingProtocols = 101;
constexpr std::size_t kChunkBytes = std::size_t{64} << 10;
constexpr std::string_view kEndOfHead = "\r\n\r\n";

// An HTTP upgrade on a CURLOPT_CONNECT_ONLY connection, which libcurl leaves to its caller.
class Relay {
 public:
  Relay(CURL* connection, const Descriptor& local) : connection_(connection), local_(local) {
    curl_easy_getinfo(connection, CURLINFO_ACTIVESOCKET, &remote_);
  }

  // Sends `head`. After a 101 it copies bytes both ways until either side closes.
  absl::Status Run(const std::string& head) {
    outgoing_ = head;
    std::size_t end = std::string::npos;
    while ((end = incoming_.find(kEndOfHead)) == std::string::npos) {
      if (incoming_.size() > kChunkBytes || !Step(false))
        return Unavailable("the API server did not answer the request for a tunnel");
    }
    Response response{.body = incoming_.substr(end + kEndOfHead.size())};
    if (!absl::SimpleAtoi(incoming_.substr(incoming_.find(' ') + 1, 3), &response.code) || response.ok())
      return Unavailable("something on the way to the API server does not pass HTTP upgrades");
    if (response.code != kSwitchingProtocols) return ErrorFrom(response.code, response.body);

    incoming_ = std::move(response.body);
    for (bool open = true; local_.WriteAll(std::exchange(incoming_, {})) && open;) open = Step(true);
    return absl::OkStatus();
  }

 private:
  // Moves what can be moved, waiting if nothing can. False once either side has closed.
  bool Step(bool reads_local) {
    std::size_t size = 0;
    if (!outgoing_.empty()) {
      const CURLcode sent = curl_easy_send(connection_, outgoing_.data(), outgoing_.size(), &size);
      if (sent != CURLE_OK && sent != CURLE_AGAIN) return false;
      outgoing_.erase(0, size);
    }
    // TLS may hold bytes that poll cannot see, so reading comes before waiting.
    const CURLcode received = curl_easy_recv(connection_, chunk_.data(), chunk_.size(), &size);
    if (received != CURLE_AGAIN && (received != CURLE_OK || size == 0)) return false;
    incoming_.append(chunk_.data(), size);

    std::array<pollfd, 2> sides = {
        {{remote_, static_cast<short>(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT), 0},
         {local_.get(), static_cast<short>(reads_local && outgoing_.empty() ? POLLIN : 0), 0}}};
    poll(sides.data(), sides.size(), size > 0 ? 0 : -1);
    if ((sides[1].revents & POLLIN) == 0) return sides[1].revents == 0;
    const ssize_t count = read(local_.get(), chunk_.data(), chunk_.size());
    if (count > 0) outgoing_.append(chunk_.data(), count);
    return count > 0;
  }

  CURL* connection_;
  const Descriptor& local_;
  curl_socket_t remote_ = CURL_SOCKET_BAD;
  std::array<char, kChunkBytes> chunk_{};
  std::string incoming_;
  std::string outgoing_;
};

// Upgrades a GET of `path`, and copies bytes between the server and `local` until either closes.
absl::Status Forward(const Client& client, const std::string& path, const Descriptor& local,
                     const std::stop_token& stop) {
  BELAY_ASSIGN_OR_RETURN(const Credentials credentials, client.CurrentCredentials());
  if (std::ranges::any_of(credentials.token, absl::ascii_iscntrl))
    return InvalidArgument("the token has a control character");
  std::vector<std::string> headers = {"User-Agent: belay", "Connection: Upgrade", "Upgrade: belay"};
  if (!credentials.token.empty()) headers.push_back("Authorization: Bearer " + credentials.token);
  Transfer transfer;
  const Request request{.path = path};
  BELAY_RETURN_IF_ERROR(
      transfer.Prepare(client.config(), request, {credentials, headers, kConnectTime}, true));
  const std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi(curl_multi_init(), curl_multi_cleanup);
  const absl::Cleanup detach = [&] { curl_multi_remove_handle(multi.get(), transfer.easy()); };
  BELAY_RETURN_IF_ERROR(transfer.Perform(multi.get(), request, stop).status());
  return Relay(transfer.easy(), local).Run(transfer.head);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tunnel>> Tunnel::Open(Client client, std::string path) {
  std::unique_ptr<Tunnel> tunnel(new Tunnel(std::move(client), std::move(path)));
  const std::string& name = tunnel->socket_name_;
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  const int listener = tunnel->listener_.get();
  if (bind(listener, reinterpret_cast<const sockaddr*>(&address), length) != 0 || listen(listener, 4) != 0)
    return absl::ErrnoToStatus(errno, "cannot open a local socket");
  tunnel->serving_.Post([self = tunnel.get()] { self->Serve(self->serving_.stop_token()); });
  return tunnel;
}

void Tunnel::Serve(const std::stop_token& stop) {
  const std::stop_callback stop_accepting(stop, [this] { shutdown(listener_.get(), SHUT_RDWR); });
  while (!stop.stop_requested()) {
    const Descriptor local(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!local.valid() && errno != EINTR && errno != ECONNABORTED) return;
    ucred peer{};
    socklen_t length = sizeof peer;
    if (getsockopt(local.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.pid != getpid())
      continue;

    const std::stop_callback hang_up(stop, [&] { shutdown(local.get(), SHUT_RDWR); });
    status_.Set(Forward(client_, path_, local, stop));
  }
}

}  // namespace belay::kube
