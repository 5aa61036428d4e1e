#include "agent/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <vector>

#include "agent/base/mutex.h"

namespace belay::telemetry {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;

// One series for each value of `label`. The values stand in the order of the enum that indexes the result.
template <typename Metric>
std::vector<Metric*> AddEach(Family<Metric>& family, const std::string& label,
                             const std::vector<std::string>& values, prometheus::Labels labels = {}) {
  std::vector<Metric*> series;
  for (const std::string& value : values) {
    labels[label] = value;
    series.push_back(&family.Add(labels));
  }
  return series;
}

template <typename Element, typename Enum>
const Element& At(const std::vector<Element>& elements, Enum index) {
  return elements.at(static_cast<std::size_t>(index));
}

}  // namespace

struct Metrics::Series {
  Series() {
    auto& operation_family = Counters("belay_operations_total", "Operations that callers asked for.");
    for (const char* kind : {"apply", "rollback", "recover", "permit", "let_go", "delete"}) {
      operations.push_back(AddEach(operation_family, "result",
                                   {"succeeded", "failed", "refused", "cancelled"}, {{"kind", kind}}));
    }
    auto& release_family = Gauges("belay_releases", "Releases, by level of protection and state.");
    for (const Level level : {Level::kObserved, Level::kManaged, Level::kProtected}) {
      for (const core::State state : core::kStates) {
        releases[{level, state}] = &release_family.Add(
            {{"level", std::string(ToString(level))}, {"state", std::string(ToString(state))}});
      }
    }
  }

  Family<Counter>& Counters(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }

  Family<Gauge>& Gauges(const std::string& name, const std::string& help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  std::vector<Counter*> verdicts =
      AddEach(Counters("belay_guard_verdicts_total", "Admission requests that the webhook answered."),
              "verdict", {"allowed", "refused", "audited", "error"});
  // The last bound is the webhook's timeout, past which the API server has stopped waiting.
  prometheus::Histogram& verdict_seconds = prometheus::BuildHistogram()
                                               .Name("belay_guard_verdict_seconds")
                                               .Help("Time that the webhook took to reach a verdict.")
                                               .Register(registry)
                                               .Add({}, std::vector{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
                                                                    0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0});
  Counter& abandoned =
      Counters("belay_webhook_abandoned_total", "Admission requests that the API server gave up on.").Add({});
  std::vector<Gauge*> in_force = AddEach(
      Gauges("belay_guard_in_force", "1 when a request through the API server met the layer's refusal."),
      "layer", {"floor", "webhook"});
  Gauge& policy_left_out = Gauges("belay_policy_entries_left_out",
                                  "Entries that do not fit into the admission policy's parameter.")
                               .Add({});
  Gauge& policy_write_failed =
      Gauges("belay_policy_write_failed", "1 when the admission policy or its parameter cannot be written.")
          .Add({});
  std::vector<Counter*> repairs = AddEach(Counters("belay_repairs_total", "Recoveries of stuck releases."),
                                          "result", {"done", "failed", "audited"});
  Counter& journal_errors = Counters("belay_journal_errors_total", "Journal writes that failed.").Add({});
  Gauge& journal_size = Gauges("belay_journal_size_bytes", "Size of the journal on disk.").Add({});
  Gauge& journal_healthy = Gauges("belay_journal_healthy", "1 when the journal can be written.").Add({});
  Gauge& certificate_expiry = Gauges("belay_certificate_expiry_timestamp_seconds",
                                     "Unix time at which the serving certificate expires.")
                                  .Add({});
  Gauge& ready = Gauges("belay_ready", "1 when every record is journaled and the guard is in force.").Add({});
  Family<Gauge>& engine_unreadable =
      Gauges("belay_engine_unreadable", "1 when the engine is in use, and its objects cannot be read.");
  Family<Gauge>& engine_releases = Gauges("belay_engine_releases", "Releases, by what their engine wants.");
  std::vector<std::vector<Counter*>> operations;
  Mutex releases_mutex;  // Keeps a scrape from counting a release in two states.
  std::map<ReleaseCounts::key_type, Gauge*> releases ABSL_GUARDED_BY(releases_mutex);
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {}
Metrics::~Metrics() = default;

void Metrics::CountVerdict(VerdictResult result, std::chrono::duration<double> took) {
  At(series_->verdicts, result)->Increment();
  series_->verdict_seconds.Observe(took.count());
}

void Metrics::CountAbandonedReview() { series_->abandoned.Increment(); }

void Metrics::CountRepair(RepairResult result) { At(series_->repairs, result)->Increment(); }

void Metrics::CountOperation(OperationKind kind, OperationResult result) {
  At(At(series_->operations, kind), result)->Increment();
}

void Metrics::CountJournalError() { series_->journal_errors.Increment(); }

void Metrics::SetGuardInForce(GuardLayer layer, bool in_force) {
  At(series_->in_force, layer)->Set(in_force ? 1 : 0);
}

void Metrics::SetPolicyGaps(int left_out, bool write_failed) {
  series_->policy_left_out.Set(left_out);
  series_->policy_write_failed.Set(write_failed ? 1 : 0);
}

void Metrics::SetJournalSize(std::uint64_t bytes) { series_->journal_size.Set(static_cast<double>(bytes)); }
void Metrics::SetJournalHealthy(bool healthy) { series_->journal_healthy.Set(healthy ? 1 : 0); }
void Metrics::SetReady(bool ready) { series_->ready.Set(ready ? 1 : 0); }

void Metrics::SetCertificateExpiry(Time expires) {
  series_->certificate_expiry.Set(static_cast<double>(expires.time_since_epoch().count()));
}

void Metrics::SetReleases(const ReleaseCounts& counts) {
  const MutexLock lock(series_->releases_mutex);
  for (const auto& [key, gauge] : series_->releases) {
    const auto count = counts.find(key);
    gauge->Set(count == counts.end() ? 0 : count->second);
  }
}

void Metrics::SetEngine(const std::string& engine, const EngineCounts& counts) {
  const MutexLock lock(series_->releases_mutex);
  series_->engine_unreadable.Add({{"engine", engine}}).Set(counts.unreadable ? 1 : 0);
  for (const Intent intent : kIntents) {
    series_->engine_releases.Add({{"engine", engine}, {"intent", std::string(ToString(intent))}})
        .Set(counts.releases.contains(intent) ? counts.releases.at(intent) : 0);
  }
}

std::string Metrics::Render() const {
  const MutexLock lock(series_->releases_mutex);
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

}  // namespace belay::telemetry
