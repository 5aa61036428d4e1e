#include "agent/telemetry/metrics.h"

#include <prometheus/text_serializer.h>

namespace belay::telemetry {

Metrics::Metrics() {
  auto& operation_family = Counters("belay_operations_total", "Operations that callers asked for.");
  for (const char* kind : {"apply", "rollback", "recover", "permit", "let_go", "delete"}) {
    operations_.push_back(AddEach(operation_family, "result", {"succeeded", "failed", "refused", "cancelled"},
                                  {{"kind", kind}}));
  }
  auto& release_family = Gauges("belay_releases", "Releases, by level of protection and state.");
  for (const Level level : {Level::kObserved, Level::kManaged, Level::kProtected}) {
    for (const core::State state : core::kStates) {
      releases_[{level, state}] = &release_family.Add(
          {{"level", std::string(ToString(level))}, {"state", std::string(ToString(state))}});
    }
  }
}

void Metrics::SetReleases(const ReleaseCounts& counts) {
  const MutexLock lock(releases_mutex_);
  for (const auto& [key, gauge] : releases_) gauge->Set(counts.contains(key) ? counts.at(key) : 0);
}

void Metrics::SetEngine(const std::string& engine, const EngineCounts& counts) {
  const MutexLock lock(releases_mutex_);
  engine_unreadable_.Add({{"engine", engine}}).Set(counts.unreadable ? 1 : 0);
  for (const Intent intent : kIntents) {
    engine_releases_.Add({{"engine", engine}, {"intent", std::string(ToString(intent))}})
        .Set(counts.releases.contains(intent) ? counts.releases.at(intent) : 0);
  }
}

std::string Metrics::Render() const {
  const MutexLock lock(releases_mutex_);
  return prometheus::TextSerializer().Serialize(registry_.Collect());
}

}  // namespace belay::telemetry
