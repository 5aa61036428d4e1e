// Mutual exclusion between processes, on a coordination.k8s.io Lease.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>

#include "agent/base/json.h"
#include "agent/base/turns.h"
#include "agent/kube/client.h"

namespace belay::kube {

struct LeaseOptions {
  std::string ns;
  std::string name;
  std::string holder;
  std::map<std::string, std::string> labels;
  std::map<std::string, std::string> annotations;
  json owner_references = json::array();
  std::chrono::seconds duration{30};
  std::chrono::milliseconds renew_every = std::chrono::seconds(10);
  // Called by Acquire, once for each holder that it waits for.
  std::function<void(const std::string& holder)> on_waiting;
  // Called once, by a renewal, when another holder is seen. An API outage is not a loss.
  // It must not call the Lease.
  std::function<void()> on_lost;
};

class Lease {
 public:
  Lease(Client client, LeaseOptions options);
  // Releases.
  ~Lease();

  // Waits until the Lease is free, has expired or already names this holder; takes it; renews it from then
  // on. It outlasts an unavailable server, and otherwise returns Cancelled or the server's refusal.
  absl::Status Acquire(const std::stop_token& stop);
  // One attempt. Aborted, naming the holder, when it names another, however long ago that renewed it.
  absl::Status TryAcquire();

  // Replaces this holder's annotations. After a failure, the next renewal writes them.
  absl::Status SetAnnotations(std::map<std::string, std::string> annotations);

  // Stops renewing for good, then clears the holder and its annotations if the Lease is held.
  absl::Status Release();

 private:
  struct State {
    std::map<std::string, std::string> annotations;
    json object = nullptr;  // As last read or written.
    bool held = false;
  };

  absl::Status Take(const Client& client, const std::string& expired_version);
  absl::Status Renew(const Client& client, State& state) const;
  void KeepRenewing();

  const Client client_;
  const LeaseOptions options_;
  Turns<State> state_;  // Each write is conditional on the one before.
  TaskGroup renewals_{1};
};

struct LeaseState {
  std::string holder;  // Empty when free.
  std::map<std::string, std::string> annotations;
};

// NotFound when there is no such Lease.
absl::StatusOr<LeaseState> ReadLease(const Client& client, const std::string& ns, const std::string& name);

}  // namespace belay::kube
