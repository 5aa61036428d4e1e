#include "agent/kube/transport.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <climits>
#include <condition_variable>
#include <utility>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/kube/upgrade.h"

namespace belay::kube {
namespace {

constexpr std::size_t kMaxResponseBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxErrorBytes = 4096;
constexpr std::size_t kMaxIdleConnections = 16;  // One for each of the webhook's threads.
constexpr std::chrono::seconds kConnectTime{10};

using Lines = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

Lines ToLines(const std::vector<std::string>& texts) {
  curl_slist* lines = nullptr;
  for (const std::string& text : texts) lines = curl_slist_append(lines, text.c_str());
  return {lines, curl_slist_free_all};
}

struct Route {
  std::string base_url;
  std::string host;  // The one to connect to.
  std::string port;
  std::string base_path;
};

// libcurl verifies the name in the URL, so tls-server-name goes there.
absl::StatusOr<Route> RouteTo(const Config& config) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which, unsigned flags) {
    char* text = nullptr;
    curl_url_get(url.get(), which, &text, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owned(text, curl_free);
    return std::string(text == nullptr ? "" : text);
  };
  if (curl_url_set(url.get(), CURLUPART_URL, config.server.c_str(), 0) != CURLUE_OK) {
    return absl::InvalidArgumentError(fmt::format("the server \"{}\" is not a URL", config.server));
  }
  Route route{config.server, part(CURLUPART_HOST, 0), part(CURLUPART_PORT, CURLU_DEFAULT_PORT),
              part(CURLUPART_PATH, 0)};
  if (route.base_path.ends_with('/')) route.base_path.pop_back();
  if (config.tls_server_name.empty()) return route;
  if (curl_url_set(url.get(), CURLUPART_HOST, config.tls_server_name.c_str(), 0) != CURLUE_OK) {
    return absl::InvalidArgumentError("tls-server-name is not a host name");
  }
  route.base_url = part(CURLUPART_URL, 0);
  if (route.base_url.ends_with('/')) route.base_url.pop_back();
  return route;
}

std::size_t Collect(char* bytes, std::size_t /*unit*/, std::size_t count, void* destination) {
  auto& body = *static_cast<std::string*>(destination);
  if (body.size() + count > kMaxResponseBytes) return 0;
  body.append(bytes, count);
  return count;
}

absl::StatusCode CodeFor(int code, const std::string& reason) {
  using enum absl::StatusCode;
  switch (code) {
    case 400:
    case 406:
    case 415:
    case 422:
      return kInvalidArgument;
    case 401:
      return kUnauthenticated;
    case 403:
      return kPermissionDenied;
    case 404:
      return kNotFound;
    case 405:
      return kUnimplemented;
    case 409:
      return reason == "AlreadyExists" ? kAlreadyExists : kAborted;
    case 410:
      return kOutOfRange;
    case 413:
      return kResourceExhausted;
    default:
      return code == 408 || code == 429 || code >= 500 ? kUnavailable : kUnknown;
  }
}

}  // namespace

// One request at a time. The multi handle keeps the socket open between requests and makes waits
// interruptible.
class Transport::Connection {
 public:
  absl::StatusOr<Response> Exchange(const Config& config, const Request& request,
                                    std::vector<std::string> headers, const Credentials& credentials,
                                    std::chrono::milliseconds timeout, const std::stop_token& stop,
                                    const Descriptor* relay = nullptr) {
    BELAY_ASSIGN_OR_RETURN(const Route route, RouteTo(config));
    curl_easy_reset(easy_.get());
    headers.push_back(fmt::format("Host: {}{}", route.host, route.port == "443" ? "" : ":" + route.port));
    if (relay == nullptr) {
      headers.emplace_back("Expect:");
    } else {
      Set(CURLOPT_CONNECT_ONLY, 1L);
      Set(CURLOPT_HTTPPROXYTUNNEL, 1L);
    }
    const Lines header_lines = ToLines(headers);
    const Lines connect_to = ToLines({fmt::format("::{}:{}", route.host, route.port)});
    Response response;
    Set(CURLOPT_URL, (route.base_url + request.path + EncodeQuery(request.query)).c_str());
    Set(CURLOPT_HTTPHEADER, header_lines.get());
    if (!config.tls_server_name.empty()) Set(CURLOPT_CONNECT_TO, connect_to.get());
    if (request.method != "GET") {
      Set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
      Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      Set(CURLOPT_POSTFIELDS, request.body.data());
    }
    Set(CURLOPT_WRITEFUNCTION, &Collect);
    Set(CURLOPT_WRITEDATA, &response.body);
    Set(CURLOPT_TIMEOUT_MS, std::max<long>(timeout.count(), 1));
    SetSocketOptions();
    SetTls(config, credentials);
    SetProxy(config, route);

    curl_multi_add_handle(multi_.get(), easy_.get());
    const absl::Cleanup detach = [this] { curl_multi_remove_handle(multi_.get(), easy_.get()); };
    BELAY_RETURN_IF_ERROR(Transfer(config, request, response, stop));
    if (relay != nullptr) {
      return UpgradeAndRelay(easy_.get(),
                             fmt::format("GET {}{} HTTP/1.1\r\n{}\r\n\r\n", route.base_path, request.path,
                                         fmt::join(headers, "\r\n")),
                             *relay);
    }
    curl_off_t retry_after = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RETRY_AFTER, &retry_after);
    response.retry_after = std::chrono::seconds(std::clamp<curl_off_t>(retry_after, 0, INT_MAX));
    return response;
  }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  void SetPem(CURLoption option, std::string pem) {
    curl_blob blob{pem.data(), pem.size(), CURL_BLOB_COPY};
    if (!pem.empty()) Set(option, &blob);
  }

  void SetSocketOptions() {
    Set(CURLOPT_ERRORBUFFER, error_.data());
    Set(CURLOPT_USERAGENT, "belay");
    Set(CURLOPT_PROTOCOLS_STR, "https,http");
    Set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(kConnectTime.count()));
    // The kernel finds a dead peer in about a minute, without waking this process.
    Set(CURLOPT_TCP_KEEPALIVE, 1L);
    Set(CURLOPT_TCP_KEEPIDLE, 30L);
    Set(CURLOPT_TCP_KEEPINTVL, 3L);
  }

  void SetTls(const Config& config, const Credentials& credentials) {
    Set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
    if (config.insecure || !config.ca_pem.empty()) {
      Set(CURLOPT_CAINFO, nullptr);
      Set(CURLOPT_CAPATH, nullptr);
    }
    Set(CURLOPT_SSL_VERIFYPEER, config.insecure ? 0L : 1L);
    Set(CURLOPT_SSL_VERIFYHOST, config.insecure ? 0L : 2L);
    SetPem(CURLOPT_CAINFO_BLOB, config.ca_pem);
    SetPem(CURLOPT_SSLCERT_BLOB, credentials.certificate_pem);
    SetPem(CURLOPT_SSLKEY_BLOB, credentials.key_pem);
  }

  // As in kubectl: proxy-url always applies, a SOCKS proxy resolves names, and HTTPS_PROXY spares loopback.
  void SetProxy(const Config& config, const Route& route) {
    std::string proxy = config.proxy_url;
    if (proxy.starts_with("socks5:")) proxy.replace(0, proxy.find(':'), "socks5h");
    const bool loopback =
        route.host == "localhost" || route.host == "[::1]" || route.host.starts_with("127.");
    if (proxy.empty() && !loopback) return;
    Set(CURLOPT_PROXY, proxy.c_str());
    Set(CURLOPT_NOPROXY, "");
  }

  absl::Status Transfer(const Config& config, const Request& request, Response& response,
                        const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { curl_multi_wakeup(multi_.get()); });
    for (int running = 1; running != 0;) {
      if (stop.stop_requested()) return absl::CancelledError("the request was stopped");
      const CURLMcode progress = curl_multi_perform(multi_.get(), &running);
      if (progress != CURLM_OK) return absl::InternalError(curl_multi_strerror(progress));
      long code = 0;
      curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
      response.code = static_cast<int>(code);
      if (request.on_data && response.ok()) {
        BELAY_RETURN_IF_ERROR(request.on_data(std::exchange(response.body, {})));
      }
      // libcurl shortens this wait to its own next deadline.
      if (running != 0) curl_multi_poll(multi_.get(), nullptr, 0, INT_MAX, nullptr);
    }
    int queued = 0;
    const CURLMsg* outcome = curl_multi_info_read(multi_.get(), &queued);
    const CURLcode result = outcome == nullptr ? CURLE_FAILED_INIT : outcome->data.result;
    if (result == CURLE_OK) return absl::OkStatus();
    if (result == CURLE_WRITE_ERROR) {
      return absl::ResourceExhaustedError(
          fmt::format("the API server's answer is longer than the limit of {} MiB", kMaxResponseBytes >> 20));
    }
    return absl::UnavailableError(
        fmt::format("no answer from the API server at {}: {}", config.server,
                    error_[0] == '\0' ? curl_easy_strerror(result) : error_.data()));
  }

  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
};

Transport::Transport(const Config& config) : config_(config) {
  static std::once_flag initialised;
  std::call_once(initialised, [] { curl_global_init(CURL_GLOBAL_DEFAULT); });
}

Transport::~Transport() = default;

absl::StatusOr<Response> Transport::Exchange(const Request& request, std::vector<std::string> headers,
                                             const Credentials& credentials,
                                             std::chrono::milliseconds timeout, const std::stop_token& stop) {
  std::unique_ptr<Connection> connection;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection = std::make_unique<Connection>();
  absl::StatusOr<Response> response =
      connection->Exchange(config_, request, std::move(headers), credentials, timeout, stop);
  const std::lock_guard lock(mutex_);
  if (response.ok() && idle_.size() < kMaxIdleConnections) idle_.push_back(std::move(connection));
  return response;
}

absl::Status Transport::Relay(const std::string& path, const Credentials& credentials,
                              const Descriptor& local, const std::stop_token& stop) {
  if (std::ranges::any_of(credentials.token, absl::ascii_iscntrl))
    return absl::InvalidArgumentError("the token has a control character");
  std::vector<std::string> headers = {"User-Agent: belay", "Connection: Upgrade", "Upgrade: belay"};
  if (!credentials.token.empty()) headers.push_back("Authorization: Bearer " + credentials.token);
  BELAY_ASSIGN_OR_RETURN(const Response response,
                         Connection().Exchange(config_, {.path = path}, std::move(headers), credentials,
                                               kConnectTime, stop, &local));
  return response.ok() ? absl::OkStatus() : ErrorFrom(response.code, response.body);
}

absl::Status ErrorFrom(int code, std::string_view body) {
  const nlohmann::json status = ParseJson(body).value_or(nlohmann::json());
  std::string message = Text(status, "/message");
  // The server quotes the whole patched object here, with any Secret data.
  if (Text(status, "/details/causes/0/field") == "patch") message = "the patch gives an invalid object";
  if (message.empty()) message = fmt::format("the API server answered HTTP {}", code);
  return {CodeFor(code, Text(status, "/reason")), message.substr(0, kMaxErrorBytes)};
}

}  // namespace belay::kube
