// The agent's Prometheus metrics. Every series exists from start-up, and no label holds a user's text.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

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
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void CountVerdict(VerdictResult result, std::chrono::duration<double> took);
  void CountAbandonedReview();
  void CountRepair(RepairResult result);
  void CountOperation(OperationKind kind, OperationResult result);
  void CountJournalError();

  void SetGuardInForce(GuardLayer layer, bool in_force);
  void SetPolicyGaps(int left_out, bool write_failed);
  void SetJournalSize(std::uint64_t bytes);
  void SetJournalHealthy(bool healthy);
  void SetCertificateExpiry(Time expires);
  void SetReady(bool ready);
  // A pair that `counts` leaves out becomes zero.
  void SetReleases(const ReleaseCounts& counts);
  // An engine's series exist once it has been set.
  void SetEngine(const std::string& engine, const EngineCounts& counts);

  // Prometheus's text format.
  std::string Render() const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace belay::telemetry
