// Keeps a configuration's credentials current.
#pragma once

#include <absl/status/statusor.h>

#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "agent/kube/config.h"
#include "agent/model/time.h"

namespace belay::kube {

// Thread-safe. `config` must outlive it.
class CredentialSource {
 public:
  explicit CredentialSource(const Config& config) : config_(config) {}

  absl::StatusOr<Credentials> Get(const std::stop_token& stop);
  // Reports a 401. True when Get may now give other credentials.
  bool Reject(const Credentials& refused);

 private:
  absl::StatusOr<Credentials> FromTokenFile();
  absl::StatusOr<Credentials> FromPlugin(const ExecPlugin& plugin, const std::stop_token& stop);

  const Config& config_;
  std::mutex mutex_;  // Held while the plugin runs, so that a person logs in once.
  std::optional<Credentials> latest_;
  Time expiry_ = Time::max();
};

// A kubeconfig that names no file and no program.
std::string ToKubeconfig(const Config& config, const Credentials& credentials,
                         const std::optional<Identity>& identity);

}  // namespace belay::kube
