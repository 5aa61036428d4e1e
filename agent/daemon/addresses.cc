#include "agent/daemon/agent.h"

#include <absl/strings/str_split.h>

#include "agent/api/endpoint.h"
#include "agent/base/status.h"
#include "agent/http/server.h"

namespace belay::daemon {
namespace {

constexpr std::string_view kScheme = "https://";

bool IsEveryAddress(const std::string& host) { return host.empty() || host == "0.0.0.0" || host == "::"; }

absl::StatusOr<http::Address> AddressOfUrl(const std::string& url) {
  if (!url.starts_with(kScheme) || url.find_first_of("?#@") != std::string::npos)
    return InvalidArgument("--webhook-url must look like https://HOST:PORT");
  const std::string authority = url.substr(kScheme.size(), url.find('/', kScheme.size()) - kScheme.size());
  const bool has_port = authority.find(':') != std::string::npos && !authority.ends_with(']');
  BELAY_ASSIGN_OR_RETURN(http::Address address,
                         http::SplitAddress(has_port ? authority : authority + ":443"));
  if (IsEveryAddress(address.host) || address.port == 0)
    return InvalidArgument("--webhook-url must name the host and port that the API server is to dial");
  return address;
}

}  // namespace

std::string JoinAddress(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

absl::StatusOr<Addresses> ResolveAddresses(const Options& options) {
  const std::vector<std::string> service = absl::StrSplit(options.webhook_service, '/', absl::SkipEmpty());
  if (service.size() != 2) return InvalidArgument("--webhook-service must be NAMESPACE/NAME");
  Addresses addresses{.webhook_url = options.webhook_url,
                      .service = {"", "Service", service[0], service[1]},
                      .webhook_listen = ":8443",
                      .grpc_host = fmt::format("{}.{}.svc", service[1], service[0])};
  std::set<std::string> hosts = {api::kServerName, addresses.grpc_host, "localhost", "127.0.0.1", "::1"};
  if (!options.webhook_url.empty()) {
    while (addresses.webhook_url.ends_with('/')) addresses.webhook_url.pop_back();
    BELAY_ASSIGN_OR_RETURN(const http::Address webhook, AddressOfUrl(addresses.webhook_url));
    addresses.webhook_listen = JoinAddress(webhook.host, webhook.port);
    addresses.grpc_host = webhook.host;
    hosts.insert(webhook.host);
  }
  if (!options.webhook_listen.empty()) addresses.webhook_listen = options.webhook_listen;

  BELAY_ASSIGN_OR_RETURN(
      const http::Address grpc,
      http::SplitAddress(options.grpc_advertise.empty() ? options.grpc_listen : options.grpc_advertise));
  if (!IsEveryAddress(grpc.host)) addresses.grpc_host = grpc.host;
  hosts.insert(addresses.grpc_host);
  addresses.certificate_hosts.assign(hosts.begin(), hosts.end());
  return addresses;
}

}  // namespace belay::daemon
