// Tells who a caller is whose token the cluster does not know, as behind Rancher or another access proxy.
//
// The caller picks a secret, and creates a Login named by its hash, through the proxy. An admission policy
// lets that through only with the caller's own identity. The secret then serves as a token for the agent
// alone.
#pragma once

#include "agent/admission/manifests.h"
#include "agent/base/work_queue.h"
#include "agent/kube/client.h"

namespace belay::api {

inline constexpr std::string_view kLoginTokenPrefix = "belay-login.";

// The caller's side. Returns the token.
absl::StatusOr<std::string> LogIn(const kube::Client& client);

// The agent's side. Thread-safe.
class Logins {
 public:
  // Sets the cluster up in the background.
  Logins(kube::Client client, admission::Placement placement);

  // Unauthenticated unless the token is that of a Login, and recent.
  absl::StatusOr<kube::Identity> Redeem(const std::string& token);

 private:
  struct Session {
    kube::Identity identity;
    Clock::time_point expires;
  };

  absl::Status SetUp();
  // Fails unless the policy refuses a false Login. Returns the time from which it has been bound.
  absl::StatusOr<Time> CheckPolicy() const;
  absl::Status DeleteOlderThan(Time time) const;

  const kube::Client client_;
  const admission::Placement placement_;
  Guarded<absl::Status> ready_{absl::UnavailableError("the agent is still starting")};
  Mutex mutex_;
  std::map<std::string, Session> sessions_ ABSL_GUARDED_BY(mutex_);  // By the Login's name.
  bool written_ = false;                                             // Only set_up_ uses it.
  WorkQueue<bool> set_up_;
};

}  // namespace belay::api
