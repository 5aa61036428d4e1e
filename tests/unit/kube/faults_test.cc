// Answers that a healthy API server cannot be made to give.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <future>
#include <mutex>
#include <thread>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/kube/discovery.h"
#include "agent/kube/lease.h"
#include "agent/kube/object.h"
#include "agent/kube/watch.h"

namespace belay::kube {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Gives each connection the next reply and closes it. Later connections hang.
class ScriptedServer {
 public:
  explicit ScriptedServer(const std::vector<std::string>& replies) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    EXPECT_TRUE(bind(listener_.get(), generic, size) == 0 && listen(listener_.get(), 8) == 0 &&
                getsockname(listener_.get(), generic, &size) == 0);
    url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::jthread([this, replies] {
      for (const std::string& reply : replies) Serve(reply);
    });
  }
  ~ScriptedServer() { shutdown(listener_.get(), SHUT_RDWR); }

  const std::string& url() const { return url_; }
  Client client() const { return Client({.server = url_}); }
  std::vector<std::string> requests() const {
    const std::lock_guard lock(mutex_);
    return requests_;
  }

 private:
  void Serve(const std::string& reply) {
    const Descriptor peer(accept(listener_.get(), nullptr, nullptr));
    std::string head;
    char byte = 0;
    while (!head.ends_with("\r\n\r\n") && read(peer.get(), &byte, 1) == 1) head += byte;
    std::unique_lock lock(mutex_);
    requests_.push_back(head);
    lock.unlock();
    send(peer.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
    shutdown(peer.get(), SHUT_WR);
    while (read(peer.get(), &byte, 1) == 1) {
    }
  }

  const Descriptor listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string url_;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::jthread thread_;
};

std::string Reply(int code, const std::string& body, const std::string& headers = "") {
  return fmt::format("HTTP/1.1 {} X\r\nConnection: close\r\n{}\r\n{}", code, headers, body);
}

std::string EmptyList(int version) {
  return Reply(200, fmt::format(R"({{"metadata": {{"resourceVersion": "{}"}}, "items": null}})", version));
}

std::string Event(const std::string& type, int version) {
  return DumpJson(
             {{"type", type}, {"object", {{"metadata", {{"resourceVersion", std::to_string(version)}}}}}}) +
         "\n";
}

const Target kPods{"", "v1", "pods", "ns"};

TEST(Faults, RetriesWhenInvited) {
  const ScriptedServer server({Reply(429, ""), Reply(503, "", "Retry-After: 1\r\n"), Reply(200, "{}")});
  EXPECT_EQ(server.client().Get(kPods.Named("a")).status(), absl::OkStatus());
  EXPECT_THAT(server.requests(),
              testing::AllOf(testing::SizeIs(3), testing::Each(HasSubstr("User-Agent: belay\r"))));
}

TEST(Faults, GivesUpOnAWaitLongerThanItsTimeoutAndOnOtherErrors) {
  const ScriptedServer server({Reply(429, R"({"message": "busy"})", "Retry-After: 3600\r\n"),
                               Reply(500, "<html>"), Reply(200, "<html>")});
  const Client client = server.client();
  EXPECT_EQ(client.Get(kPods.Named("a")).status(), absl::UnavailableError("busy"));
  EXPECT_EQ(client.Get(kPods.Named("a")).status(),
            absl::UnavailableError("the API server answered HTTP 500"));
  EXPECT_THAT(Message(client.Get(kPods.Named("a")).status()), HasSubstr("not a JSON object"));
  EXPECT_TRUE(
      absl::IsUnavailable(client.WithTimeout(std::chrono::milliseconds(50)).Get(kPods.Named("a")).status()));
}

TEST(Faults, ABrokenListNeverPassesForAnEmptyOne) {
  const std::vector<std::string> replies = {
      Reply(200, ""), Reply(200, "{}"), Reply(200, R"({"items": [{"a": 1})"), Reply(200, R"({"items": [1]})"),
      Reply(200, R"({"items": [{"a": x}]})")};
  const ScriptedServer server(replies);
  for (const std::string& reply : replies) EXPECT_FALSE(ListAll(server.client(), kPods).ok()) << reply;
}

TEST(Faults, AnItemNestedDeeperThanAnApiServerStoresIsRefused) {
  const auto list = [](std::size_t depth) {
    return Reply(200, fmt::format(R"({{"items": [{{"text": "\"{0}", "spec": {0}{1}}}]}})",
                                  std::string(depth, '['), std::string(depth, ']')));
  };
  const ScriptedServer server({list(10'000), list(200'000)});
  EXPECT_EQ(ListAll(server.client(), kPods).status(), absl::OkStatus());
  EXPECT_THAT(Message(ListAll(server.client(), kPods).status()), HasSubstr("nested more than 10100 deep"));
}

TEST(Faults, AnEndlessAnswerIsRefused) {
  const ScriptedServer server({Reply(200, std::string((256 << 20) + 1, ' '))});
  EXPECT_THAT(Message(server.client().WithTimeout(std::chrono::minutes(5)).Get(kPods.Named("a")).status()),
              HasSubstr("limit of 256 MiB"));
}

TEST(Faults, UnsafeRequestsAreNeverSent) {
  const ScriptedServer server({});
  const Client client = server.client();
  EXPECT_TRUE(absl::IsInvalidArgument(client.Delete(kPods)));
  for (const char* user : {"", " admin", "a\r\nImpersonate-Group: b"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(client.As({.user = user}).Get(kPods.Named("a")).status())) << user;
  }
}

TEST(Faults, RequestsGoThroughTheProxyAndKeepTheServersPath) {
  const ScriptedServer origin({});
  const ScriptedServer proxy({Reply(200, "{}")});
  const Client client({.server = origin.url() + "/k8s/c1", .proxy_url = proxy.url()});
  EXPECT_EQ(client.Get(kPods.Named("a")).status(), absl::OkStatus());
  EXPECT_THAT(proxy.requests(),
              ElementsAre(HasSubstr(origin.url() + "/k8s/c1/api/v1/namespaces/ns/pods/a ")));
}

TEST(Faults, AWatchResumesFromItsBookmarkAndListsAgainWhenItLosesItsPlace) {
  const ScriptedServer server({EmptyList(1), Reply(200, Event("ADDED", 2) + Event("BOOKMARK", 5) + "{\"cut"),
                               Reply(500, ""),
                               Reply(200, R"({"type": "ERROR", "object": {"code": 410}})"
                                          "\n"),
                               EmptyList(7), Reply(200, std::string(17 << 20, 'x')), EmptyList(9)});
  std::vector<std::string> seen;
  std::promise<void> finished;
  {
    const Watcher watcher(server.client(), kPods, {},
                          {.on_list =
                               [&](const auto&) {
                                 seen.emplace_back("list");
                                 if (std::ranges::count(seen, "list") == 3) finished.set_value();
                               },
                           .on_event = [&](Change, const auto&) { seen.emplace_back("event"); },
                           .on_error = [&](const absl::Status& error) { seen.push_back(Message(error)); },
                           .on_recovered = [&] { seen.emplace_back("recovered"); }});
    finished.get_future().wait_for(std::chrono::minutes(1));
  }
  EXPECT_THAT(seen, ElementsAre("list", "event", HasSubstr("HTTP 500"), "recovered", "list",
                                HasSubstr("16 MiB"), "list"));
  EXPECT_THAT(server.requests().at(2), HasSubstr("resourceVersion=5&"));
  EXPECT_THAT(server.requests().at(3), HasSubstr("resourceVersion=5&"));
  EXPECT_THAT(server.requests().at(5), HasSubstr("resourceVersion=7&"));
}

TEST(Faults, AWatchRetriesWhenInvitedAndWaitsForASlowHandler) {
  std::string events;
  constexpr int kLast = 20'000;
  for (int version = 2; version <= kLast; ++version) events += Event("ADDED", version);
  const ScriptedServer server({EmptyList(1), Reply(429, ""), Reply(200, events)});
  const ScriptedServer other({EmptyList(1), Reply(200, Event("ADDED", 2))});
  int expected = 2;
  std::promise<void> finished;
  const auto on_event = [&](Change, const auto& object) {
    if (expected == 2) {
      // A blocked handler holds up no other watch, and may destroy one.
      std::promise<void> served;
      const Watcher inner(other.client(), kPods, {},
                          {.on_event = [&](Change, const auto&) { served.set_value(); }});
      served.get_future().wait();
    }
    EXPECT_EQ(Text(object, "/metadata/resourceVersion"), std::to_string(expected));
    if (expected++ == kLast) finished.set_value();
  };
  const Watcher watcher(
      server.client(), kPods, {},
      {.on_event = on_event, .on_error = [](const absl::Status& error) { FAIL() << error; }});
  EXPECT_EQ(finished.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
}

TEST(Faults, AnOutageDoesNotLoseALease) {
  const std::string mine = Reply(200, R"({"spec": {"holderIdentity": "me"}})");
  const ScriptedServer server({mine, mine, Reply(500, ""), "", mine, Reply(409, ""),
                               Reply(200, R"({"spec": {"holderIdentity": "rival"}})")});
  std::promise<std::size_t> requests_until_lost;
  Lease lease(
      server.client(),
      {.ns = "ns", .name = "l", .holder = "me", .renew_every = std::chrono::milliseconds(1), .on_lost = [&] {
         requests_until_lost.set_value(server.requests().size());
       }});
  ASSERT_EQ(lease.TryAcquire(), absl::OkStatus());
  EXPECT_EQ(requests_until_lost.get_future().get(), 7);
}

TEST(Discover, GivesAKindTheResourceThatStoresIt) {
  const auto resource = [](const char* plural, const char* verbs) {
    return fmt::format(
        R"({{"resource":"{}","responseKind":{{"kind":"Template"}},"scope":"Namespaced","verbs":[{}]}})",
        plural, verbs);
  };
  const std::string processed = resource("processedtemplates", R"("create")");
  const std::string stored = resource("templates", R"("create","list","delete")");
  for (const std::string& resources : {processed + "," + stored, stored + "," + processed}) {
    const Client client({.server = "https://cluster.invalid"}, [&](const Request& request, auto /*timeout*/,
                                                                   const auto& /*stop*/) {
      const std::string group =
          R"({"metadata":{"name":"template.openshift.io"},"versions":[{"version":"v1","resources":[)" +
          resources + "]}]}";
      return absl::StatusOr<std::string>(R"({"kind":"APIGroupDiscoveryList","items":[)" +
                                         (request.path == "/apis" ? group : "") + "]}");
    });
    EXPECT_EQ(Discover(client).value().resources.at({"template.openshift.io", "Template"}).plural,
              "templates");
  }
}

}  // namespace
}  // namespace belay::kube
