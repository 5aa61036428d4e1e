// An HTTP upgrade, which libcurl leaves to its caller.
#include <absl/strings/numbers.h>
#include <poll.h>

#include <array>

#include "agent/base/status.h"
#include "agent/kube/transfer.h"

namespace belay::kube {
namespace {

constexpr int kSwitchingProtocols = 101;
constexpr std::size_t kChunkBytes = std::size_t{64} << 10;
constexpr std::string_view kEndOfHead = "\r\n\r\n";

class Relay {
 public:
  Relay(CURL* connection, const Descriptor& local) : connection_(connection), local_(local) {
    curl_easy_getinfo(connection, CURLINFO_ACTIVESOCKET, &remote_);
  }

  absl::StatusOr<Response> Run(const std::string& head) {
    outgoing_ = head;
    std::size_t end = std::string::npos;
    while ((end = incoming_.find(kEndOfHead)) == std::string::npos) {
      if (incoming_.size() > kChunkBytes || !Step(false))
        return Unavailable("the API server did not answer the request for a tunnel");
    }
    Response response{.body = incoming_.substr(end + kEndOfHead.size())};
    if (!absl::SimpleAtoi(incoming_.substr(incoming_.find(' ') + 1, 3), &response.code) || response.ok())
      return Unavailable("something on the way to the API server does not pass HTTP upgrades");
    if (response.code != kSwitchingProtocols) return response;

    incoming_ = std::move(response.body);
    for (bool open = true; local_.WriteAll(std::exchange(incoming_, {})) && open;) open = Step(true);
    return Response{.code = 200};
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

}  // namespace

absl::StatusOr<Response> UpgradeAndRelay(CURL* connection, const std::string& head, const Descriptor& local) {
  return Relay(connection, local).Run(head);
}

}  // namespace belay::kube
