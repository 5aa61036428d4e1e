#include "agent/kube/transfer.h"

#include <climits>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/kube/proxy.h"

namespace belay::kube {
namespace {

constexpr std::size_t kMaxResponseBytes = std::size_t{256} << 20;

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
  if (curl_url_set(url.get(), CURLUPART_URL, config.server.c_str(), 0) != CURLUE_OK)
    return InvalidArgument("the server \"{}\" is not a URL", config.server);
  Route route{config.server, part(CURLUPART_HOST, 0), part(CURLUPART_PORT, CURLU_DEFAULT_PORT),
              part(CURLUPART_PATH, 0)};
  if (route.base_path.ends_with('/')) route.base_path.pop_back();
  if (config.tls_server_name.empty()) return route;
  if (curl_url_set(url.get(), CURLUPART_HOST, config.tls_server_name.c_str(), 0) != CURLUE_OK)
    return InvalidArgument("tls-server-name is not a host name");
  route.base_url = part(CURLUPART_URL, 0);
  if (route.base_url.ends_with('/')) route.base_url.pop_back();
  return route;
}

}  // namespace

void TrustHostRoots(CURL* easy) {
  if (const std::string file = GetEnv("SSL_CERT_FILE"); access(file.c_str(), R_OK) == 0) {
    for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO})
      curl_easy_setopt(easy, option, file.c_str());
  }
  if (const std::string folders = GetEnv("SSL_CERT_DIR"); !folders.empty()) {
    for (const CURLoption option : {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH})
      curl_easy_setopt(easy, option, folders.c_str());
  }
}

absl::Status Transfer::Prepare(const Config& config, const Request& request, Attempt attempt, bool upgrade) {
  BELAY_ASSIGN_OR_RETURN(const Route route, RouteTo(config));
  server_ = config.server;
  attempt.headers.push_back(
      fmt::format("Host: {}{}", route.host, route.port == "443" ? "" : ":" + route.port));
  if (upgrade) {
    Set(CURLOPT_CONNECT_ONLY, 1L);
    Set(CURLOPT_HTTPPROXYTUNNEL, 1L);
    head = fmt::format("GET {}{} HTTP/1.1\r\n{}\r\n\r\n", route.base_path, request.path,
                       fmt::join(attempt.headers, "\r\n"));
  }
  attempt.headers.emplace_back("Expect:");
  Set(CURLOPT_URL, (route.base_url + request.path + EncodeQuery(request.query)).c_str());
  SetLines(CURLOPT_HTTPHEADER, attempt.headers);
  if (!config.tls_server_name.empty())
    SetLines(CURLOPT_CONNECT_TO, {fmt::format("::{}:{}", route.host, route.port)});
  if (request.method != "GET") {
    Set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    Set(CURLOPT_POSTFIELDS, request.body.data());
  }
  Set(CURLOPT_WRITEFUNCTION, &Collect);
  Set(CURLOPT_WRITEDATA, &response.body);
  Set(CURLOPT_TIMEOUT_MS, std::max<long>(attempt.timeout.count(), 1));
  SetSocketOptions();
  SetTls(config, attempt.credentials);
  SetProxy(config.proxy_url.empty()
               ? ProxyFor(config.server.substr(0, config.server.find(':')), route.host, route.port)
               : config.proxy_url);
  return absl::OkStatus();
}

absl::StatusOr<Response> Transfer::Perform(CURLM* multi, const Request& request,
                                           const std::stop_token& stop) {
  curl_multi_add_handle(multi, easy());
  const std::stop_callback wake(stop, [multi] { curl_multi_wakeup(multi); });
  for (int running = 1; running != 0;) {
    if (stop.stop_requested()) return absl::CancelledError("the request was stopped");
    const CURLMcode progress = curl_multi_perform(multi, &running);
    if (progress != CURLM_OK) return absl::InternalError(curl_multi_strerror(progress));
    if (request.on_data && Accepted())
      BELAY_RETURN_IF_ERROR(request.on_data(std::exchange(response.body, {})));
    // libcurl shortens this wait to its own next deadline.
    if (running != 0) curl_multi_poll(multi, nullptr, 0, INT_MAX, nullptr);
  }
  int queued = 0;
  const CURLMsg* outcome = curl_multi_info_read(multi, &queued);
  return Finish(outcome == nullptr ? CURLE_FAILED_INIT : outcome->data.result);
}

bool Transfer::Accepted() {
  long code = 0;
  curl_easy_getinfo(easy(), CURLINFO_RESPONSE_CODE, &code);
  response.code = static_cast<int>(code);
  return response.ok();
}

absl::StatusOr<Response> Transfer::Finish(CURLcode result) {
  if (result == CURLE_WRITE_ERROR) {
    return ResourceExhausted("the API server's answer is longer than the limit of {} MiB",
                             kMaxResponseBytes >> 20);
  }
  if (result != CURLE_OK) {
    return Unavailable("no answer from the API server at {}: {}", server_,
                       error_[0] == '\0' ? curl_easy_strerror(result) : error_.data());
  }
  Accepted();
  curl_off_t retry_after = 0;
  curl_easy_getinfo(easy(), CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after = std::chrono::seconds(std::clamp<curl_off_t>(retry_after, 0, INT_MAX));
  return std::move(response);
}

std::size_t Transfer::Collect(char* bytes, std::size_t /*unit*/, std::size_t count, void* body) {
  auto& text = *static_cast<std::string*>(body);
  if (text.size() + count > kMaxResponseBytes) return 0;
  text.append(bytes, count);
  return count;
}

void Transfer::SetLines(CURLoption option, const std::vector<std::string>& texts) {
  curl_slist* lines = nullptr;
  for (const std::string& text : texts) lines = curl_slist_append(lines, text.c_str());
  Set(option, lines_.emplace_back(lines, curl_slist_free_all).get());
}

void Transfer::SetSocketOptions() {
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

void Transfer::SetTls(const Config& config, const Credentials& credentials) {
  const auto set_pem = [this](CURLoption option, std::string pem) {
    curl_blob blob{pem.data(), pem.size(), CURL_BLOB_COPY};
    if (!pem.empty()) Set(option, &blob);
  };
  Set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
  TrustHostRoots(easy());
  if (config.insecure || !config.ca_pem.empty()) {
    Set(CURLOPT_CAINFO, nullptr);
    Set(CURLOPT_CAPATH, nullptr);
  }
  Set(CURLOPT_SSL_VERIFYPEER, config.insecure ? 0L : 1L);
  Set(CURLOPT_SSL_VERIFYHOST, config.insecure ? 0L : 2L);
  set_pem(CURLOPT_CAINFO_BLOB, config.ca_pem);
  set_pem(CURLOPT_SSLCERT_BLOB, credentials.certificate_pem);
  set_pem(CURLOPT_SSLKEY_BLOB, credentials.key_pem);
}

// As in kubectl, a SOCKS proxy resolves names. Both options keep libcurl from reading the environment.
void Transfer::SetProxy(std::string proxy) {
  if (proxy.starts_with("socks5:")) proxy.replace(0, proxy.find(':'), "socks5h");
  Set(CURLOPT_PROXY, proxy.c_str());
  Set(CURLOPT_NOPROXY, "");
}

}  // namespace belay::kube
