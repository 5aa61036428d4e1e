#include "agent/kube/transport.h"

#include "agent/base/status.h"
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
  absl::StatusOr<Response> response = transfer.Perform(connection.get(), request, stop);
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

absl::Status ErrorFrom(int code, std::string_view body) {
  const json status = ParseJson(body).value_or(json());
  std::string message = Text(status, "/message");
  // The server quotes the whole patched object here, with any Secret data.
  if (Text(status, "/details/causes/0/field") == "patch") message = "the patch gives an invalid object";
  if (message.empty()) message = fmt::format("the API server answered HTTP {}", code);
  return {CodeFor(code, Text(status, "/reason")), message.substr(0, kMaxErrorBytes)};
}

}  // namespace belay::kube
