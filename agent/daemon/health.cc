#include "agent/daemon/health.h"

#include "agent/api/endpoint.h"
#include "agent/backup/backups.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/classify.h"
#include "agent/core/engine.h"
#include "agent/model/containers.h"
#include "agent/telemetry/metrics.h"
#include "agent/trash/controller.h"

namespace belay::daemon {
namespace {

// For a delete that left the release as it was: whoever asked may have given up.
constexpr std::chrono::hours kBlockersCountFor{24};

int CountBlockers(const operations::Runner& runner, const runtime::Inventory& inventory) {
  std::map<ReleaseKey, std::shared_ptr<operations::Operation>> latest;
  for (const auto& operation : runner.All()) {
    if (operation->ticket().request.has_teardown() && operation->done()) latest[operation->key()] = operation;
  }
  int count = 0;
  for (const auto& [key, operation] : latest) {
    const v1::Operation state = operation->snapshot();
    const v1::Reason reason = state.failure().reason();
    const bool stopped = reason == v1::REASON_TEARDOWN_BLOCKED || reason == v1::REASON_HOOK_FAILED ||
                         reason == v1::REASON_HOOK_UNRUNNABLE;
    const Time ended{Seconds(state.end_time().seconds())};
    const std::shared_ptr<const Release> release = inventory.Known(key);
    const bool unchanged = release->Newest() != nullptr && release->Newest()->record.created <= ended;
    const bool half_removed = release->removal || IsUninstall(release->Status());
    if (stopped && unchanged && (half_removed || Now() - ended < kBlockersCountFor))
      count += std::max(1, state.teardown().blocked_size());
  }
  return count;
}

telemetry::BackupSamples SampleBackups(const backup::Backups& backups) {
  const backup::Report report = backups.report();
  return {backups.enabled() ? backups.options().interval : Seconds(), report.AgeAt(Now()),
          report.memo.last_backup, report.awaited.has_value()};
}

}  // namespace

void Health::SetPhase(std::variant<std::string, Serving> phase) {
  const MutexLock lock(mutex_);
  phase_ = std::move(phase);
}

http::Response Health::Handle(const http::Request& request) const {
  if (request.path == "/healthz") return {.body = "ok\n"};
  const MutexLock lock(mutex_);
  if (request.path == "/metrics") {
    return {.content_type = telemetry::Metrics::kContentType, .body = RenderMetrics()};
  }
  const bool tunnel = options_.tunnel && request.path == api::kTunnelPath;
  if (!tunnel && request.path != "/readyz") return {.status = 404, .body = "not found\n"};
  if (const auto* serving = std::get_if<Serving>(&phase_); tunnel && serving != nullptr)
    return {.tunnel_to = serving->api_port};
  const std::string fault = Fault();
  return fault.empty() ? http::Response{.body = "ok\n"} : http::Response{.status = 503, .body = fault + "\n"};
}

std::string Health::Fault() const {
  const auto* serving = std::get_if<Serving>(&phase_);
  if (serving == nullptr) return std::get<std::string>(phase_);
  if (!core_.inventory.saved()) return "the journal cannot be written";
  if (!serving->sync->watching()) return "the API server cannot be watched";
  if (std::string fault = serving->admission_config->fault(); !fault.empty()) return fault;
  // Rights that were written by hand for an earlier belay lack the trash's, and the guard must work all the
  // same.
  const absl::Status trash = serving->trash->enabled() ? serving->trash->InForce() : absl::OkStatus();
  return absl::IsPermissionDenied(trash) || absl::IsCancelled(trash) ? "" : Message(trash);
}

std::string Health::RenderMetrics() const {
  telemetry::Samples samples{.version = options_.version,
                             .commit = options_.commit,
                             .audit = options_.audit,
                             .ready = Fault().empty(),
                             .journal_healthy = core_.inventory.saved(),
                             .backup = SampleBackups(*core_.context.backups)};
  if (const auto* serving = std::get_if<Serving>(&phase_)) {
    samples.teardown_blockers = CountBlockers(*serving->runner, core_.inventory);
    samples.trash = serving->trash->Sample();
    samples.journal_lag = core_.inventory.lag();
  }
  for (const runtime::EngineHealth& health : core_.inventory.engines().health())
    samples.unreadable[health.engine] |= !health.fault.empty();
  const std::vector<ReleaseSnapshot> snapshots = core_.inventory.All();
  core::CoverClaims(snapshots, *core_.inventory.live_data(), core_.inventory.enforcing(),
                    [&](const core::ClaimCoverage& claim) { ++samples.claims[claim.cover]; });
  for (const ReleaseSnapshot& snapshot : snapshots) {
    // It has only volumes in the trash, or permits.
    const Release& release = *snapshot.release;
    if (!release.IsKnown() && !(release.trash.volumes.empty() && release.permits.empty())) continue;
    const core::State state = core::Assess(snapshot).state;
    samples.self_protected |=
        core::IsOwnRelease(*snapshot.release) && snapshot.release->level == Level::kProtected;
    ++samples.releases[{snapshot.release->level, state}];
    Seconds& longest = samples.longest_unchanged[state];
    longest = std::max(longest, snapshot.now - snapshot.release->changed);
    if (snapshot.release->HasRecords()) ++samples.intents[{snapshot.desired.engine, snapshot.desired.intent}];
  }
  return core_.metrics.Render(std::move(samples));
}

}  // namespace belay::daemon
