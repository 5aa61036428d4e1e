// /metrics, /healthz and /readyz. Thread-safe.
#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "agent/api/core.h"
#include "agent/http/server.h"

namespace belay::daemon {

class Health {
 public:
  explicit Health(api::Core& core) : core_(core) {}

  // `fault` says why the agent is not ready, or nothing. The one that it replaces is not called afterwards.
  void SetCheck(std::function<std::string()> fault);
  std::string Fault() const;

  http::Response Handle(const http::Request& request) const;

 private:
  api::Core& core_;
  mutable std::mutex mutex_;
  std::function<std::string()> fault_ = [] { return "starting"; };
};

}  // namespace belay::daemon
