// The agent's Prometheus metrics. Every series exists from start-up, and no label holds a user's text.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "agent/base/mutex.h"
#include "agent/core/diagnose.h"
#include "agent/model/release.h"
#include "agent/model/time.h"

namespace belay::telemetry {

enum class VerdictResult : std::uint8_t { kAllowed, kRefused, kAudited, kError };
enum class GuardLayer : std::uint8_t { kAdmissionPolicy, kWebhook };
enum class RepairResult : std::uint8_t { kDone, kFailed, kAudited };
enum class OperationKind : std::uint8_t { kApply, kRollback, kRecover, kPermit, kLetGo, kDelete };
enum class OperationResult : std::uint8_t { kSucceeded, kFailed, kRefused, kCancelled };

using ReleaseCounts = std::map<std::pair<Level, core::State>, int>;

struct EngineCounts {
  bool unreadable = false;
  std::map<Intent, int> releases;
};

// Every method is thread-safe.
class Metrics {
 public:
  static constexpr std::string_view kContentType = "text/plain; version=0.0.4; charset=utf-8";

  Metrics();

  void CountVerdict(VerdictResult result, std::chrono::duration<double> took) {
    At(verdicts_, result)->Increment();
    verdict_seconds_.Observe(took.count());
  }
  void CountAbandonedReview() { abandoned_.Increment(); }
  void CountRepair(RepairResult result) { At(repairs_, result)->Increment(); }
  void CountOperation(OperationKind kind, OperationResult result) {
    At(At(operations_, kind), result)->Increment();
  }
  void CountJournalError() { journal_errors_.Increment(); }

  void SetGuardInForce(GuardLayer layer, bool in_force) { At(in_force_, layer)->Set(in_force ? 1 : 0); }
  void SetPolicyGaps(int left_out, bool write_failed) {
    policy_left_out_.Set(left_out);
    policy_write_failed_.Set(write_failed ? 1 : 0);
  }
  void SetJournalSize(std::uint64_t bytes) { journal_size_.Set(static_cast<double>(bytes)); }
  void SetJournalHealthy(bool healthy) { journal_healthy_.Set(healthy ? 1 : 0); }
  void SetCertificateExpiry(Time expires) {
    certificate_expiry_.Set(static_cast<double>(expires.time_since_epoch().count()));
  }
  void SetReady(bool ready) { ready_.Set(ready ? 1 : 0); }
  // A pair that `counts` leaves out becomes zero.
  void SetReleases(const ReleaseCounts& counts);
  // An engine's series exist once it has been set.
  void SetEngine(const std::string& engine, const EngineCounts& counts);

  // Prometheus's text format.
  std::string Render() const;

 private:
  using Counter = prometheus::Counter;
  using Gauge = prometheus::Gauge;

  prometheus::Family<Counter>& Counters(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry_);
  }

  prometheus::Family<Gauge>& Gauges(const std::string& name, const std::string& help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry_);
  }

  // One series for each value of `label`. The values stand in the order of the enum that indexes the result.
  template <typename Metric>
  static std::vector<Metric*> AddEach(prometheus::Family<Metric>& family, const std::string& label,
                                      const std::vector<std::string>& values,
                                      prometheus::Labels labels = {}) {
    std::vector<Metric*> series;
    for (const std::string& value : values) {
      labels[label] = value;
      series.push_back(&family.Add(labels));
    }
    return series;
  }

  template <typename Element, typename Enum>
  static const Element& At(const std::vector<Element>& elements, Enum index) {
    return elements.at(static_cast<std::size_t>(index));
  }

  prometheus::Registry registry_;
  std::vector<Counter*> verdicts_ =
      AddEach(Counters("belay_guard_verdicts_total", "Admission requests that the webhook answered."),
              "verdict", {"allowed", "refused", "audited", "error"});
  // The last bound is the webhook's timeout, past which the API server has stopped waiting.
  prometheus::Histogram& verdict_seconds_ =
      prometheus::BuildHistogram()
          .Name("belay_guard_verdict_seconds")
          .Help("Time that the webhook took to reach a verdict.")
          .Register(registry_)
          .Add({},
               std::vector{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0});
  Counter& abandoned_ =
      Counters("belay_webhook_abandoned_total", "Admission requests that the API server gave up on.").Add({});
  std::vector<Gauge*> in_force_ = AddEach(
      Gauges("belay_guard_in_force", "1 when a request through the API server met the layer's refusal."),
      "layer", {"floor", "webhook"});
  Gauge& policy_left_out_ = Gauges("belay_policy_entries_left_out",
                                   "Entries that do not fit into the admission policy's parameter.")
                                .Add({});
  Gauge& policy_write_failed_ =
      Gauges("belay_policy_write_failed", "1 when the admission policy or its parameter cannot be written.")
          .Add({});
  std::vector<Counter*> repairs_ = AddEach(Counters("belay_repairs_total", "Recoveries of stuck releases."),
                                           "result", {"done", "failed", "audited"});
  Counter& journal_errors_ = Counters("belay_journal_errors_total", "Journal writes that failed.").Add({});
  Gauge& journal_size_ = Gauges("belay_journal_size_bytes", "Size of the journal on disk.").Add({});
  Gauge& journal_healthy_ = Gauges("belay_journal_healthy", "1 when the journal can be written.").Add({});
  Gauge& certificate_expiry_ = Gauges("belay_certificate_expiry_timestamp_seconds",
                                      "Unix time at which the serving certificate expires.")
                                   .Add({});
  Gauge& ready_ =
      Gauges("belay_ready", "1 when every record is journaled and the guard is in force.").Add({});
  prometheus::Family<Gauge>& engine_unreadable_ =
      Gauges("belay_engine_unreadable", "1 when the engine is in use, and its objects cannot be read.");
  prometheus::Family<Gauge>& engine_releases_ =
      Gauges("belay_engine_releases", "Releases, by what their engine wants.");
  std::vector<std::vector<Counter*>> operations_;
  mutable Mutex releases_mutex_;  // Keeps a scrape from counting a release in two states.
  std::map<ReleaseCounts::key_type, Gauge*> releases_ ABSL_GUARDED_BY(releases_mutex_);
};

}  // namespace belay::telemetry
