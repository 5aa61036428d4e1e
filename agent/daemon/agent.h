// `belay agent`: puts the parts together and runs them.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <stop_token>

#include "adapters/options.h"
#include "agent/backup/options.h"
#include "agent/kube/config.h"
#include "agent/model/common.h"
#include "agent/model/object.h"

namespace belay::daemon {

struct Options {
  std::string version;
  std::string commit;
  kube::ConfigOptions kube;
  std::filesystem::path state_dir;
  std::filesystem::path journal_key_file;  // Empty keeps the key in state_dir.
  int keep_revisions = 25;
  backup::Options backup;
  bool audit = false;
  bool trash = true;
  bool hold_unjudged = false;
  bool protect_self = false;
  bool autopilot = false;

  // The API server reaches the webhook at this https URL or, with none, through this Service.
  std::string webhook_url;
  std::string webhook_service = "belay-system/belay";
  bool tunnel = false;
  std::string owner_cluster_role;
  std::string webhook_listen;  // Empty: the URL's host and port, or :8443 behind the Service.
  std::string grpc_listen = "127.0.0.1:7443";
  std::string grpc_advertise;  // What clients are told to dial. Empty: derived from grpc_listen.
  std::string metrics_listen = "127.0.0.1:9464";
  Seconds certificate_lifetime = std::chrono::days(90);
  std::string helm = "helm";
  adapters::Options engines;
};

// Returns once `stop` is requested, or with what made it impossible to go on.
absl::Status Run(const Options& options, const std::stop_token& stop);

// Works out from the flags where the agent listens, and by which names it is reached.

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
