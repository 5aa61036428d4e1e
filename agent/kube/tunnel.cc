#include "agent/kube/tunnel.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>

#include "agent/base/crypto.h"
#include "agent/kube/transport.h"

namespace belay::kube {

absl::StatusOr<std::unique_ptr<Tunnel>> Tunnel::Open(Client client, std::string path) {
  std::string name = "belay-" + RandomHex(16);
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  Descriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0 ||
      listen(listener.get(), 4) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open a local socket");
  }
  return std::make_unique<Tunnel>(std::move(client), std::move(path), std::move(listener), std::move(name));
}

Tunnel::Tunnel(Client client, std::string path, Descriptor listener, std::string socket_name)
    : client_(std::move(client)),
      path_(std::move(path)),
      listener_(std::move(listener)),
      socket_name_(std::move(socket_name)) {
  serving_.Post([this] { Serve(serving_.stop_token()); });
}

absl::Status Tunnel::status() const {
  const MutexLock lock(mutex_);
  return status_;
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
    const absl::StatusOr<Credentials> credentials = client_.CurrentCredentials();
    const absl::Status status = credentials.ok()
                                    ? Transport(client_.config()).Relay(path_, *credentials, local, stop)
                                    : credentials.status();
    const MutexLock lock(mutex_);
    status_ = status;
  }
}

}  // namespace belay::kube
