#include <arpa/inet.h>
#include <curl/curl.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <openssl/pem.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <future>
#include <latch>
#include <semaphore>
#include <set>
#include <stdexcept>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/http/identity.h"
#include "agent/http/server.h"

namespace belay::http {
namespace {

using namespace std::chrono_literals;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

struct Fetched {
  CURLcode error = CURLE_OK;
  long status = 0;
  long new_connections = 0;
  std::string body;
};

// Keeps its connection between calls.
class Client {
 public:
  explicit Client(std::string bundle = "") {
    curl_easy_setopt(curl_.get(), CURLOPT_PROXY, "");
    curl_easy_setopt(curl_.get(), CURLOPT_TIMEOUT, 60L);
    curl_blob blob{bundle.data(), bundle.size(), CURL_BLOB_COPY};
    if (!bundle.empty()) curl_easy_setopt(curl_.get(), CURLOPT_CAINFO_BLOB, &blob);
  }

  Fetched Post(const std::string& url, const std::string& body = "", const char* header = nullptr) {
    Fetched reply;
    curl_slist* headers = header == nullptr ? nullptr : curl_slist_append(nullptr, header);
    curl_easy_setopt(curl_.get(), CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl_.get(), CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl_.get(), CURLOPT_POSTFIELDS, body.c_str());
    curl_easy_setopt(curl_.get(), CURLOPT_WRITEDATA, &reply.body);
    curl_easy_setopt(curl_.get(), CURLOPT_WRITEFUNCTION, &Append);
    reply.error = curl_easy_perform(curl_.get());
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &reply.status);
    curl_easy_getinfo(curl_.get(), CURLINFO_NUM_CONNECTS, &reply.new_connections);
    curl_slist_free_all(headers);
    return reply;
  }

 private:
  static std::size_t Append(const char* data, std::size_t /*size*/, std::size_t count, std::string* body) {
    body->append(data, count);
    return count;
  }

  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

// For what curl will not send.
class RawClient {
 public:
  RawClient(const Server& server, std::string_view bytes) {
    const sockaddr_in address{AF_INET, htons(server.port()), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(write(socket_, bytes.data(), bytes.size()), std::ssize(bytes));
  }
  RawClient(const RawClient&) = delete;
  RawClient& operator=(const RawClient&) = delete;
  ~RawClient() { close(socket_); }

  std::string ReadUntilClosed() const {
    std::string received;
    std::array<char, 4096> piece{};
    for (ssize_t size = 0; (size = read(socket_, piece.data(), piece.size())) > 0;) {
      received.append(piece.data(), static_cast<std::size_t>(size));
    }
    return received;
  }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
};

void SendAndLeave(const Server& server, std::string_view bytes) { const RawClient client(server, bytes); }

void Echo(const Request& request, const Reply& reply) {
  if (request.path == "/throw") throw std::runtime_error("hunter2");
  reply({.status = 201, .body = fmt::format("{} {} {}", request.method, request.path, request.body)});
}

std::unique_ptr<Server> Serve(Server::Options options, Handler handler = Echo) {
  if (options.listen.empty()) options.listen = "127.0.0.1:0";
  return Server::Start(options, std::move(handler)).value();
}

std::string Url(const Server& server, std::string_view path = "/",
                std::string_view origin = "http://127.0.0.1") {
  return fmt::format("{}:{}{}", origin, server.port(), path);
}

TEST(SplitAddress, ReadsNamesAndBothFamilies) {
  EXPECT_EQ(SplitAddress("agent.local:8443")->host, "agent.local");
  EXPECT_EQ(SplitAddress("[::1]:65535")->host, "::1");
  EXPECT_EQ(SplitAddress("[::1]:65535")->port, 65535);
  EXPECT_EQ(SplitAddress(":0")->host, "");
}

TEST(SplitAddress, QuotesWhatItRefuses) {
  for (const char* text :
       {"", "8443", "host:", "host:65536", "host:-1", "host:80 ", "::1:80", "[::1]", "https://a:1"}) {
    EXPECT_THAT(Message(SplitAddress(text).status()),
                HasSubstr(fmt::format("\"{}\" is not HOST:PORT", text)));
  }
}

TEST(Server, PassesRequestsOverOneConnection) {
  const auto server = Serve({});
  Client client;
  const Fetched first = client.Post(Url(*server, "/admit?timeout=3s"), "one");
  EXPECT_EQ(first.status, 201);
  EXPECT_EQ(first.body, "POST /admit one");
  const Fetched second = client.Post(Url(*server), "two", "Transfer-Encoding: chunked");
  EXPECT_EQ(second.body, "POST / two");
  EXPECT_EQ(second.new_connections, 0);
}

TEST(Server, AnswersPipelinedRequestsInOrderAndHeadWithoutABody) {
  const auto server = Serve({});
  const RawClient client(*server, "HEAD /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(client.ReadUntilClosed(),
              testing::AllOf(HasSubstr("Content-Length: 8\r\n\r\nHTTP/1.1 201"), EndsWith("GET /b ")));
}

TEST(Server, AnExceptionIsA500ThatShowsNothing) {
  const auto server = Serve({});
  Client client;
  const Fetched reply = client.Post(Url(*server, "/throw"));
  EXPECT_EQ(reply.status, 500);
  EXPECT_EQ(reply.body, "internal error\n");
  EXPECT_EQ(client.Post(Url(*server)).status, 201);
}

TEST(Server, RefusesMalformedAndOversizedHeaders) {
  const auto server = Serve({});
  EXPECT_THAT(RawClient(*server, "not http\r\n\r\n").ReadUntilClosed(), StartsWith("HTTP/1.1 400"));
  const std::string long_header = "GET / HTTP/1.1\r\nX: " + std::string(20'000, 'x') + "\r\n\r\n";
  EXPECT_THAT(RawClient(*server, long_header).ReadUntilClosed(),
              testing::AllOf(StartsWith("HTTP/1.1 431"), testing::HasSubstr("8 KiB")));
}

TEST(Server, ClosesStalledAndIdleConnections) {
  const auto impatient = Serve({.io_timeout = 50ms});
  EXPECT_EQ(RawClient(*impatient, "GET / HT").ReadUntilClosed(), "");
  EXPECT_EQ(RawClient(*impatient, "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc").ReadUntilClosed(), "");
  const auto forgetful = Serve({.idle_timeout = 50ms});
  EXPECT_THAT(RawClient(*forgetful, "GET / HTTP/1.1\r\n\r\n").ReadUntilClosed(), EndsWith("GET / "));
}

TEST(Server, ABlockedHandlerHoldsUpNoOther) {
  std::latch both_inside(2);
  const auto server = Serve({.handler_threads = 2}, [&](const Request& request, const Reply& reply) {
    both_inside.arrive_and_wait();
    Echo(request, reply);
  });
  auto other = std::async(std::launch::async, [&] { return Client().Post(Url(*server)).status; });
  EXPECT_EQ(Client().Post(Url(*server)).status, 201);
  EXPECT_EQ(other.get(), 201);
}

TEST(Server, AKeptReplyTakesNoThreadAndMayOutliveTheServer) {
  std::array<std::promise<Reply>, 2> kept;
  auto server = Serve({.handler_threads = 1}, [&](const Request& request, Reply reply) {
    kept.at(request.path == "/second" ? 1 : 0).set_value(std::move(reply));
  });
  const RawClient first(*server, "GET /first HTTP/1.0\r\n\r\n");
  const RawClient second(*server, "GET /second HTTP/1.0\r\n\r\n");
  const Reply to_first = kept[0].get_future().get();
  const Reply to_second = kept[1].get_future().get();
  to_second({.body = "once"});
  to_second({.body = "twice"});
  EXPECT_THAT(second.ReadUntilClosed(), EndsWith("once"));
  server.reset();
  to_first({.body = "late"});
  EXPECT_EQ(first.ReadUntilClosed(), "");
}

TEST(Server, ReadsTheTimeoutThatTheApiServerAppends) {
  const auto server = Serve({}, [](const Request& request, const Reply& reply) {
    reply({.body = std::to_string(request.timeout.value_or(0ms).count())});
  });
  EXPECT_EQ(Client().Post(Url(*server, "/?timeout=3s")).body, "3000");
  EXPECT_EQ(Client().Post(Url(*server, "/?a=b&timeout=1m0.5s")).body, "60500");
  for (const char* path : {"/", "/?timeout=", "/?timeout=-1s", "/?timeout=inf", "/?mytimeout=1s"})
    EXPECT_EQ(Client().Post(Url(*server, path)).body, "0") << path;
}

TEST(Server, CountsEachAbandonedRequestOnce) {
  std::counting_semaphore<> abandoned(0);
  std::latch left(1);
  auto server =
      Serve({.on_abandoned = [&] { abandoned.release(); }}, [&](const Request& request, const Reply& reply) {
        if (request.path == "/wait") left.wait();
        Pause(2ms);
        Echo(request, reply);
      });
  SendAndLeave(*server, "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc");
  EXPECT_TRUE(abandoned.try_acquire_for(60s)) << "closed in mid-request";
  SendAndLeave(*server, "GET /wait?timeout=1h HTTP/1.1\r\n\r\n");
  left.count_down();
  EXPECT_TRUE(abandoned.try_acquire_for(60s)) << "closed before the answer";
  SendAndLeave(*server, "GET /?timeout=1ms HTTP/1.1\r\n\r\n");
  EXPECT_TRUE(abandoned.try_acquire_for(60s)) << "both closed and late";
  EXPECT_EQ(Client().Post(Url(*server, "/?timeout=1ms")).status, 201);
  EXPECT_TRUE(abandoned.try_acquire()) << "late";

  SendAndLeave(*server, "");
  EXPECT_THAT(RawClient(*server, "not http\r\n\r\n").ReadUntilClosed(), StartsWith("HTTP/1.1 400"));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Client().Post(Url(*server, "/?timeout=1h")).status, 201);
  server.reset();
  EXPECT_FALSE(abandoned.try_acquire());
}

TEST(Server, StopsWithConnectionsOpenAndFreesItsPort) {
  auto server = Serve({.io_timeout = 24h});
  const std::string address = fmt::format("127.0.0.1:{}", server->port());
  EXPECT_THAT(Message(Server::Start({.listen = address}, Echo).status()),
              HasSubstr("cannot listen on " + address));
  const RawClient stalled(*server, "GET / HT");
  Client idle;
  ASSERT_EQ(idle.Post(Url(*server)).status, 201);
  server.reset();
  EXPECT_EQ(stalled.ReadUntilClosed(), "");
  EXPECT_TRUE(Server::Start({.listen = address}, Echo).ok());
}

TEST(Server, ListensOnANameOrOnEveryAddress) {
  for (const char* listen : {"localhost:0", ":0"}) {
    EXPECT_EQ(Client().Post(Url(*Serve({.listen = listen}))).status, 201) << listen;
  }
}

TEST(Server, ListensOnIpv6) {
  if (std::ifstream("/proc/net/if_inet6").peek() == EOF) GTEST_SKIP() << "this machine has no IPv6 address";
  for (const char* listen : {"[::1]:0", ":0"}) {
    EXPECT_EQ(Client().Post(Url(*Serve({.listen = listen}), "/", "http://[::1]")).status, 201) << listen;
  }
}

// The certificates of a PEM bundle.
class Certificates {
 public:
  explicit Certificates(const std::string& pem) {
    BIO* bio = BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size()));
    while (X509* one = PEM_read_bio_X509(bio, nullptr, nullptr, nullptr)) all_.emplace_back(one, X509_free);
    BIO_free(bio);
  }

  std::size_t size() const { return all_.size(); }

  // Unlike curl, this can check at any time.
  bool Trust(const KeyPair& pair, Time at) const {
    const std::unique_ptr<X509_STORE, void (*)(X509_STORE*)> store(X509_STORE_new(), X509_STORE_free);
    for (const auto& authority : all_) X509_STORE_add_cert(store.get(), authority.get());
    const Certificates served(pair.certificate);
    const std::unique_ptr<X509_STORE_CTX, void (*)(X509_STORE_CTX*)> check(X509_STORE_CTX_new(),
                                                                           X509_STORE_CTX_free);
    X509_STORE_CTX_init(check.get(), store.get(), served.all_.at(0).get(), nullptr);
    X509_STORE_CTX_set_flags(check.get(), X509_V_FLAG_X509_STRICT);
    X509_STORE_CTX_set_time(check.get(), 0, at.time_since_epoch().count());
    return X509_verify_cert(check.get()) == 1;
  }

 private:
  std::vector<std::shared_ptr<X509>> all_;
};

class Tls : public testing::Test {
 protected:
  static constexpr Seconds kLifetime = 90h;

  void TearDown() override { std::filesystem::remove_all(dir_); }

  std::unique_ptr<ServerIdentity> Open(Time now, std::vector<std::string> hosts = {"127.0.0.1"},
                                       Seconds lifetime = kLifetime) const {
    return ServerIdentity::Open(dir_, std::move(hosts), lifetime, now).value();
  }

  static std::string Https(const Server& server) { return Url(server, "/", "https://127.0.0.1"); }

  const std::filesystem::path dir_ = testing::TempDir() + "belay-tls-" + RandomHex(8);
  const Time now_ = Now();
};

TEST_F(Tls, IsTrustedOnlyForItsHostsAndByItsBundle) {
  const auto by_address = Open(now_);
  const auto server = Serve({.tls = by_address->key_pair()});
  const std::string named = Url(*server, "/", "https://localhost");
  EXPECT_EQ(Client(by_address->ca_bundle()).Post(Https(*server)).status, 201);
  EXPECT_EQ(Client(by_address->ca_bundle()).Post(named).error, CURLE_PEER_FAILED_VERIFICATION);
  EXPECT_EQ(Client().Post(Https(*server)).error, CURLE_PEER_FAILED_VERIFICATION);

  const auto by_name = Open(now_, {"localhost", "::1"});
  ASSERT_TRUE(server->SetKeyPair(by_name->key_pair()).ok());
  EXPECT_EQ(Client(by_address->ca_bundle()).Post(named).status, 201);
}

TEST_F(Tls, CountsADroppedHandshakeButNoProbe) {
  const auto identity = Open(now_);
  std::counting_semaphore<> abandoned(0);
  auto server = Serve({.tls = identity->key_pair(), .on_abandoned = [&] { abandoned.release(); }});
  SendAndLeave(*server, "");
  EXPECT_EQ(RawClient(*server, "GET / HTTP/1.1\r\n\r\n").ReadUntilClosed(), "");
  EXPECT_EQ(Client(identity->ca_bundle()).Post(Https(*server)).status, 201);
  EXPECT_EQ(Client().Post(Https(*server)).error, CURLE_PEER_FAILED_VERIFICATION);
  EXPECT_TRUE(abandoned.try_acquire_for(60s));
  server.reset();
  EXPECT_FALSE(abandoned.try_acquire());
}

TEST_F(Tls, ASwapSparesOpenConnectionsAndABadPairChangesNothing) {
  const auto old = Open(now_);
  const auto fresh = ServerIdentity::Open(dir_ / "other", {"127.0.0.1"}, kLifetime, now_).value();
  const auto server = Serve({.tls = old->key_pair()});
  Client connected(old->ca_bundle());
  ASSERT_EQ(connected.Post(Https(*server)).status, 201);

  ASSERT_TRUE(server->SetKeyPair(fresh->key_pair()).ok());
  EXPECT_FALSE(server->SetKeyPair({old->key_pair().certificate, fresh->key_pair().private_key}).ok());
  EXPECT_FALSE(server->SetKeyPair({"not", "pem"}).ok());
  EXPECT_EQ(connected.Post(Https(*server)).status, 201);
  EXPECT_EQ(Client(fresh->ca_bundle()).Post(Https(*server)).status, 201);
  EXPECT_EQ(Client(old->ca_bundle()).Post(Https(*server)).error, CURLE_PEER_FAILED_VERIFICATION);
}

TEST_F(Tls, TheBodyLimitHoldsHoweverTheBodyIsSent) {
  const auto identity = Open(now_);
  for (const std::size_t limit : {std::size_t{10}, std::size_t{2} << 20}) {
    const auto server = Serve({.body_limit = limit, .tls = identity->key_pair()});
    for (const char* header : {"Expect:", "Expect: 100-continue", "Transfer-Encoding: chunked"}) {
      SCOPED_TRACE(fmt::format("{} at {}", header, limit));
      Client client(identity->ca_bundle());
      EXPECT_EQ(client.Post(Https(*server), std::string(limit, 'x'), header).body.size(), limit + 7);
      EXPECT_EQ(client.Post(Https(*server), std::string(limit + 1, 'x'), header).status, 413);
      EXPECT_EQ(client.Post(Https(*server), std::string(limit * 4, 'x'), header).status, 413);
    }
  }
}

TEST_F(Tls, SurvivesARestartInAPrivateFile) {
  const KeyPair first = Open(now_, {"a", "b"})->key_pair();
  EXPECT_EQ(Open(now_ + 1h, {"b", "a", "a"})->key_pair(), first);
  for (const auto& file : std::filesystem::directory_iterator(dir_)) {
    EXPECT_EQ(file.status().permissions(), std::filesystem::perms(0600)) << file;
  }
}

TEST_F(Tls, RenewsAtTwoThirdsAndAllowsForClockSkew) {
  const auto identity = Open(now_);
  EXPECT_TRUE(Certificates(identity->ca_bundle()).Trust(identity->key_pair(), now_ - 30min));
  EXPECT_FALSE(Certificates(identity->ca_bundle()).Trust(identity->key_pair(), now_ + kLifetime + 1s));
  EXPECT_EQ(identity->next_renewal(), now_ + 60h);
  EXPECT_FALSE(identity->Renew(now_ + 60h - 1s).value());
  EXPECT_TRUE(identity->Renew(now_ + 60h).value());
  EXPECT_EQ(identity->expires(), now_ + 60h + kLifetime);
  EXPECT_EQ(Open(now_ + 61h, {"127.0.0.1"}, 1h)->expires(), now_ + 62h);
}

TEST_F(Tls, ClientsOneRenewalBehindKeepTrustThroughRollovers) {
  std::set<std::string> bundles;
  auto identity = Open(now_);
  for (int renewal = 0; renewal < 40; ++renewal) {
    SCOPED_TRACE(renewal);
    const Time now = identity->next_renewal();
    const Certificates old_bundle(identity->ca_bundle());
    const KeyPair old_pair = identity->key_pair();
    const Time old_expiry = identity->expires();
    identity = Open(now);
    const Certificates new_bundle(identity->ca_bundle());
    EXPECT_TRUE(old_bundle.Trust(identity->key_pair(), now + kLifetime - 1s));
    EXPECT_TRUE(new_bundle.Trust(old_pair, old_expiry - 1s));
    EXPECT_LE(new_bundle.size(), 2);
    if (new_bundle.size() == 1) bundles.insert(identity->ca_bundle());
  }
  EXPECT_EQ(bundles.size(), 4);
}

TEST_F(Tls, ARealClientVerifiesBothSidesOfARollover) {
  // Begins so far back that the new authority takes over right now.
  const auto identity = Open(now_ - 12 * 60h);
  while (identity->next_renewal() < now_) ASSERT_TRUE(identity->Renew(identity->next_renewal()).value());
  const std::string before = identity->ca_bundle();
  const auto server = Serve({.tls = identity->key_pair()});
  ASSERT_TRUE(identity->Renew(now_).value());
  ASSERT_NE(identity->ca_bundle(), before);

  EXPECT_EQ(Client(identity->ca_bundle()).Post(Https(*server)).status, 201);
  ASSERT_TRUE(server->SetKeyPair(identity->key_pair()).ok());
  EXPECT_EQ(Client(before).Post(Https(*server)).status, 201);
}

TEST_F(Tls, StartsOverAfterYearsAClockSetBackOrADamagedFile) {
  for (const Time now : {now_, now_ + 1000 * kLifetime, now_}) {
    const auto identity = Open(now);
    EXPECT_TRUE(Certificates(identity->ca_bundle()).Trust(identity->key_pair(), now));
  }
  std::filesystem::resize_file(dir_ / "identity.json", 100);
  const auto identity = Open(now_);
  EXPECT_TRUE(Certificates(identity->ca_bundle()).Trust(identity->key_pair(), now_));
}

TEST_F(Tls, ARenewalThatCannotBeSavedChangesNothing) {
  const auto identity = Open(now_);
  const KeyPair before = identity->key_pair();
  std::filesystem::remove_all(dir_);
  EXPECT_THAT(Message(identity->Renew(now_ + kLifetime).status()),
              HasSubstr("cannot write " + dir_.string()));
  EXPECT_EQ(identity->key_pair(), before);
}

TEST_F(Tls, AHostStaysOneName) {
  for (const char* host : {"", "a,DNS:b", "a b", "https://a"}) {
    EXPECT_THAT(Message(ServerIdentity::Open(dir_, {host}, kLifetime, now_).status()),
                HasSubstr("nor a DNS name"));
  }
}

}  // namespace
}  // namespace belay::http
