// Keeps a configuration's credentials current.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>

#include "agent/base/turns.h"
#include "agent/kube/config.h"
#include "agent/model/common.h"

namespace belay::kube {

// Thread-safe. `config` must outlive it.
class CredentialSource {
 public:
  explicit CredentialSource(const Config& config) : config_(config) {}

  absl::StatusOr<Credentials> Get(const std::stop_token& stop);
  // Reports a 401. True when Get may now give other credentials.
  bool Reject(const Credentials& refused);

 private:
  struct Latest {
    std::optional<Credentials> credentials;
    Time expiry = Time::max();
  };

  absl::StatusOr<Credentials> FromTokenFile();

  const Config& config_;
  Turns<Latest> latest_;  // Kept while the plugin runs, so that a person logs in once.
};

// A kubeconfig that names no file and no program.
std::string ToKubeconfig(const Config& config, const Credentials& credentials,
                         const std::optional<Identity>& identity);

// Equal for two contexts exactly when they reach the same server as the same user, in the same namespace. It
// holds secrets, and runs no plugin.
std::string AccessKey(const Config& config);

}  // namespace belay::kube
