// The agent's Prometheus metrics. Every series exists from start-up, and no label holds a user's text.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "agent/core/coverage.h"
#include "agent/core/diagnose.h"
#include "agent/model/common.h"
#include "agent/model/release.h"

namespace belay::telemetry {

enum class VerdictResult : std::uint8_t { kAllowed, kRefused, kAudited, kError, kDryRun };
enum class GuardLayer : std::uint8_t { kAdmissionPolicy, kWebhook };
enum class RepairResult : std::uint8_t { kDone, kFailed, kAudited };
enum class OperationKind : std::uint8_t {
  kApply,
  kRollback,
  kRecover,
  kPermit,
  kLetGo,
  kDelete,
  kRestore,
  kEmptyTrash
};
enum class OperationResult : std::uint8_t { kSucceeded, kFailed, kRefused, kCancelled };

struct TrashSamples {
  bool enabled = false;
  bool hold_in_force = false;
  // By whether their deletion was permitted.
  std::map<bool, int> volumes;
  std::map<bool, double> bytes;
  // Of those that were not.
  Time last_entered{};
  Time next_expiry{};
  int stuck = 0;
  int held = 0;
};

struct BackupSamples {
  Seconds interval{};  // Zero with backups off.
  Seconds age{};
  Time last_success{};
  bool awaits_restore = false;
};

// What is worked out at each scrape. A count that is left out is zero.
struct Samples {
  std::string version;
  std::string commit;
  bool audit = false;
  bool ready = false;
  bool journal_healthy = false;
  std::chrono::duration<double> journal_lag{};
  int teardown_blockers = 0;
  bool self_protected = false;
  TrashSamples trash;
  BackupSamples backup;
  std::map<std::pair<Level, core::State>, int> releases;
  std::map<core::Cover, int> claims;
  std::map<core::State, Seconds> longest_unchanged;
  std::map<std::string, bool> unreadable;                 // Has every engine.
  std::map<std::pair<std::string, Intent>, int> intents;  // By engine.
};

// Every method is thread-safe.
class Metrics {
 public:
  static constexpr const char* kContentType = "text/plain; version=0.0.4; charset=utf-8";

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
  void SetCertificateExpiry(Time expires) {
    certificate_expiry_.Set(static_cast<double>(expires.time_since_epoch().count()));
  }

  // Prometheus's text format.
  std::string Render(Samples samples) const;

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
              "verdict", {"allowed", "refused", "audited", "error", "dry-run"});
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
  Gauge& certificate_expiry_ = Gauges("belay_certificate_expiry_timestamp_seconds",
                                      "Unix time at which the serving certificate expires.")
                                   .Add({});
  std::vector<std::vector<Counter*>> operations_;
};

}  // namespace belay::telemetry
