// /metrics, /healthz, /readyz and the tunnel. Thread-safe.
#pragma once

#include <variant>

#include "agent/admission/config_reconciler.h"
#include "agent/api/core.h"
#include "agent/daemon/agent.h"
#include "agent/http/server.h"
#include "agent/operations/runner/runner.h"
#include "agent/runtime/inventory_sync.h"

namespace belay::daemon {

// The parts that exist only while the agent serves.
struct Serving {
  const runtime::InventorySync* sync = nullptr;
  const admission::AdmissionConfigReconciler* admission_config = nullptr;
  const trash::Controller* trash = nullptr;
  const operations::Runner* runner = nullptr;
  std::uint16_t api_port = 0;
};

class Health {
 public:
  Health(const Options& options, api::Core& core) : options_(options), core_(core) {}

  // A text says what the agent is doing instead of serving. The parts that it replaces are not used again.
  void SetPhase(std::variant<std::string, Serving> phase);

  http::Response Handle(const http::Request& request) const;

 private:
  // Why the agent is not ready, or nothing.
  std::string Fault() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string RenderMetrics() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options& options_;
  api::Core& core_;
  mutable Mutex mutex_;
  std::variant<std::string, Serving> phase_ ABSL_GUARDED_BY(mutex_) = "starting";
};

}  // namespace belay::daemon
