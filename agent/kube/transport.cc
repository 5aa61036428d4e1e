#include "agent/kube/transport.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <map>
#include <utility>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/kube/transfer.h"

namespace belay::kube {
namespace {

constexpr std::size_t kMaxErrorBytes = 4096;
constexpr std::size_t kMaxIdleConnections = 16;
// All but these are closed once there has been no request for a while.
constexpr std::size_t kRestingConnections = 2;
constexpr std::chrono::seconds kRestAfter{1};

absl::StatusCode CodeFor(int code, const std::string& reason) {
  using enum absl::StatusCode;
  static const std::map<int, absl::StatusCode> kCodes = {
      {400, kInvalidArgument},   {401, kUnauthenticated}, {403, kPermissionDenied}, {404, kNotFound},
      {405, kUnimplemented},     {406, kInvalidArgument}, {408, kUnavailable},      {410, kOutOfRange},
      {413, kResourceExhausted}, {415, kInvalidArgument}, {422, kInvalidArgument},  {429, kUnavailable}};
  if (code == 409) return reason == "AlreadyExists" ? kAlreadyExists : kAborted;
  if (kCodes.contains(code)) return kCodes.at(code);
  return code >= 500 ? kUnavailable : kUnknown;
}

absl::StatusOr<Response> Perform(CURLM* multi, Transfer& transfer, const Request& request,
                                 const std::stop_token& stop) {
  const std::stop_callback wake(stop, [multi] { curl_multi_wakeup(multi); });
  for (int running = 1; running != 0;) {
    if (stop.stop_requested()) return absl::CancelledError("the request was stopped");
    const CURLMcode progress = curl_multi_perform(multi, &running);
    if (progress != CURLM_OK) return absl::InternalError(curl_multi_strerror(progress));
    if (request.on_data && transfer.Accepted())
      BELAY_RETURN_IF_ERROR(request.on_data(std::exchange(transfer.response.body, {})));
    // libcurl shortens this wait to its own next deadline.
    if (running != 0) curl_multi_poll(multi, nullptr, 0, INT_MAX, nullptr);
  }
  int queued = 0;
  const CURLMsg* outcome = curl_multi_info_read(multi, &queued);
  return transfer.Finish(outcome == nullptr ? CURLE_FAILED_INIT : outcome->data.result);
}

}  // namespace

Transport::Transport(const Config& config) : config_(config) {
  [[maybe_unused]] static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
}

absl::StatusOr<Response> Transport::Exchange(const Request& request, const Attempt& attempt,
                                             const std::stop_token& stop) {
  Transfer transfer;
  BELAY_RETURN_IF_ERROR(transfer.Prepare(config_, request, attempt));
  Connection connection;
  if (const MutexLock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection = {curl_multi_init(), curl_multi_cleanup};
  curl_multi_add_handle(connection.get(), transfer.easy());
  absl::StatusOr<Response> response = Perform(connection.get(), transfer, request, stop);
  curl_multi_remove_handle(connection.get(), transfer.easy());
  const MutexLock lock(mutex_);
  if (response.ok() && idle_.size() < kMaxIdleConnections) idle_.push_back(std::move(connection));
  if (idle_.size() > kRestingConnections && !std::exchange(close_at_, Clock::now() + kRestAfter))
    closing_.Post([this] { CloseSpares(); }, kRestAfter);
  return response;
}

void Transport::CloseSpares() {
  std::vector<Connection> spares;
  const MutexLock lock(mutex_);
  if (Clock::now() < *close_at_) return closing_.Post([this] { CloseSpares(); }, *close_at_ - Clock::now());
  close_at_.reset();
  for (; idle_.size() > kRestingConnections; idle_.pop_back()) spares.push_back(std::move(idle_.back()));
}

absl::Status Transport::Relay(const std::string& path, const Credentials& credentials,
                              const Descriptor& local, const std::stop_token& stop) {
  if (std::ranges::any_of(credentials.token, absl::ascii_iscntrl))
    return InvalidArgument("the token has a control character");
  std::vector<std::string> headers = {"User-Agent: belay", "Connection: Upgrade", "Upgrade: belay"};
  if (!credentials.token.empty()) headers.push_back("Authorization: Bearer " + credentials.token);
  Transfer transfer;
  const Request request{.path = path};
  BELAY_RETURN_IF_ERROR(transfer.Prepare(config_, request, {credentials, headers, kConnectTime}, true));
  const Connection connection(curl_multi_init(), curl_multi_cleanup);
  curl_multi_add_handle(connection.get(), transfer.easy());
  const absl::Cleanup detach = [&] { curl_multi_remove_handle(connection.get(), transfer.easy()); };
  BELAY_RETURN_IF_ERROR(Perform(connection.get(), transfer, request, stop).status());
  BELAY_ASSIGN_OR_RETURN(const Response response, UpgradeAndRelay(transfer.easy(), transfer.head, local));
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
