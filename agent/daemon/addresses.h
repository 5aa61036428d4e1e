// Works out from the flags where the agent listens, and by which names it is reached.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "agent/daemon/agent.h"
#include "agent/model/object.h"

namespace belay::daemon {

struct Addresses {
  std::string webhook_url;  // With no slash at the end. Empty behind the Service.
  ObjectRef service;
  std::string webhook_listen;
  std::string grpc_host;  // What clients dial, unless Options::grpc_advertise is set.
  std::vector<std::string> certificate_hosts;
};

absl::StatusOr<Addresses> ResolveAddresses(const Options& options);

// "host:port", with an IPv6 address in brackets.
std::string JoinAddress(const std::string& host, int port);

}  // namespace belay::daemon
