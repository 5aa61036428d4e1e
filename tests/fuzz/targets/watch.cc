// A real Watcher reads the input from a loopback socket.
#include "agent/kube/watch.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>

#include "agent/base/descriptor.h"
#include "agent/kube/object.h"
#include "tests/fuzz/targets/targets.h"

namespace belay::fuzz {
namespace {

std::string ListenOnLoopback(const Descriptor& listener) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  BELAY_REQUIRE(bind(listener.get(), generic, size) == 0 && listen(listener.get(), 1) == 0 &&
                getsockname(listener.get(), generic, &size) == 0);
  return fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
}

// Answers lists and then one watch. Returns when the client hangs up, which it does at its first error.
void ServeListAndWatch(const Descriptor& peer, std::string_view page, std::string_view stream) {
  // A reset leaves no port in TIME_WAIT.
  constexpr linger kReset{.l_onoff = 1};
  setsockopt(peer.get(), SOL_SOCKET, SO_LINGER, &kReset, sizeof kReset);
  std::array<char, 4096> bytes{};
  std::string head;
  for (ssize_t size = 0; (size = read(peer.get(), bytes.data(), bytes.size())) > 0;) {
    if (!head.append(bytes.data(), size).ends_with("\r\n\r\n")) continue;
    const bool watch = std::exchange(head, {}).find("watch=true") != std::string::npos;
    const std::string reply =
        watch ? fmt::format("HTTP/1.1 200 OK\r\n\r\n{}\nthe end\n", stream)
              : fmt::format("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}", page.size(), page);
    send(peer.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
    page = R"({"metadata": {"resourceVersion": "1"}, "items": []})";
  }
}

// The objects of the events before the first line that is not a sound event.
std::vector<nlohmann::json> ExpectedObjects(const std::string& stream) {
  std::vector<nlohmann::json> objects;
  for (const absl::string_view line : absl::StrSplit(stream, '\n', absl::SkipEmpty())) {
    const nlohmann::json event = kube::ParseJson({line.data(), line.size()}).value_or(nlohmann::json());
    const std::string type = kube::Text(event, "/type");
    if (type == "ERROR" || kube::Text(event, "/object/metadata/resourceVersion").empty()) break;
    if (type == "ADDED" || type == "MODIFIED" || type == "DELETED") objects.push_back(event["object"]);
  }
  return objects;
}

// An item that went missing would pass for one that was deleted.
void CheckListed(std::string_view page, const std::vector<nlohmann::json>& items) {
  const auto list = kube::ParseJson(page);
  const bool one_spelling =
      page.find('\\') == std::string_view::npos && page.find("items") == page.rfind("items");
  if (list.ok() && one_spelling) BELAY_REQUIRE(std::ranges::equal(items, kube::At(*list, "/items")));
}

}  // namespace

bool FuzzWatch(std::string_view input) {
  const std::string_view page = input.substr(0, input.find('\n'));
  const std::string_view stream = input.substr(page.size());
  const Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  std::optional<std::vector<nlohmann::json>> listed;
  std::vector<nlohmann::json> seen;
  Descriptor connection;
  {
    std::atomic<int> peer = -1;
    const kube::Watcher watcher(
        kube::Client({.server = ListenOnLoopback(listener)}), {"", "v1", "secrets"}, {},
        {.on_list = [&](std::vector<nlohmann::json> items) { listed = std::move(items); },
         .on_event =
             [&](kube::Change, nlohmann::json object) {
               kube::ToLiveObject(object, {"", "Secret"});
               seen.push_back(std::move(object));
             },
         // After a bad list the client would keep its connection, and try again.
         .on_error =
             [&](const absl::Status&) {
               shutdown(listener.get(), SHUT_RDWR);
               shutdown(peer, SHUT_RD);
             }});
    connection = Descriptor(accept(listener.get(), nullptr, nullptr));
    peer = connection.get();
    ServeListAndWatch(connection, page, stream);
  }
  if (!listed) return false;
  CheckListed(page, *listed);
  BELAY_REQUIRE(seen == ExpectedObjects(std::string(stream)));
  return !seen.empty();
}

}  // namespace belay::fuzz
