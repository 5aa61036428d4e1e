#include "agent/daemon/health.h"

namespace belay::daemon {

void Health::SetCheck(std::function<std::string()> fault) {
  const std::scoped_lock lock(mutex_);
  fault_ = std::move(fault);
}

std::string Health::Fault() const {
  const std::scoped_lock lock(mutex_);
  return fault_();
}

http::Response Health::Handle(const http::Request& request) const {
  if (request.path == "/healthz") return {.body = "ok\n"};
  if (request.path == "/readyz") {
    const std::string fault = Fault();
    return fault.empty() ? http::Response{.body = "ok\n"}
                         : http::Response{.status = 503, .body = fault + "\n"};
  }
  if (request.path != "/metrics") return {.status = 404, .body = "not found\n"};

  std::map<std::string, telemetry::EngineCounts> engines;
  for (const inventory::EngineHealth& health : core_.inventory.engines().health()) {
    engines[health.engine].unreadable |= !health.fault.empty();
  }
  telemetry::ReleaseCounts counts;
  for (const Standing& standing : core_.inventory.All()) {
    ++counts[{standing.release->level, decide::Diagnose(standing).state}];
    if (const auto engine = engines.find(standing.desired.engine);
        engine != engines.end() && standing.release->HasRecords()) {
      ++engine->second.releases[standing.desired.intent];
    }
  }
  for (const auto& [engine, seen] : engines) core_.metrics.SetEngine(engine, seen);
  core_.metrics.SetReleases(counts);
  core_.metrics.SetReady(Fault().empty());
  return {.content_type = std::string(telemetry::Metrics::kContentType), .body = core_.metrics.Render()};
}

}  // namespace belay::daemon
