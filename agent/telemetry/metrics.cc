#include "agent/telemetry/metrics.h"

#include <prometheus/text_serializer.h>

namespace belay::telemetry {

Metrics::Metrics() {
  auto& operation_family = Counters("belay_operations_total", "Operations that callers asked for.");
  for (const char* kind :
       {"apply", "rollback", "recover", "permit", "let_go", "delete", "restore", "empty_trash"}) {
    operations_.push_back(AddEach(operation_family, "result", {"succeeded", "failed", "refused", "cancelled"},
                                  {{"kind", kind}}));
  }
}

std::string Metrics::Render(Samples samples) const {
  prometheus::Registry sampled;
  const auto set = [&](const char* name, const char* help, double value,
                       const prometheus::Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Register(sampled).Add(labels).Set(value);
  };
  set("belay_build_info", "The agent's version.", 1,
      {{"version", samples.version}, {"commit", samples.commit}});
  set("belay_audit_mode", "1 when refusals and repairs are only reported.", samples.audit);
  set("belay_ready", "1 when every record is journaled and the guard is in force.", samples.ready);
  set("belay_journal_healthy", "1 when the journal can be written.", samples.journal_healthy);
  set("belay_journal_lag_seconds", "How long the oldest change to a record has waited to be read.",
      samples.journal_lag.count());
  set("belay_journal_backup_interval_seconds",
      "How often the journal is to be backed up; 0 with backups off.", samples.backup.interval.count());
  set("belay_journal_backup_age_seconds",
      "Time since the journal's last backup or, with none, since the agent first had this journal.",
      samples.backup.age.count());
  set("belay_journal_backup_last_success_timestamp_seconds",
      "Unix time of the journal's last backup; 0 for none.",
      samples.backup.last_success.time_since_epoch().count());
  set("belay_journal_awaits_restore",
      "1 when the journal is new, and a lost one's backup has not been restored.",
      samples.backup.awaits_restore);
  set("belay_teardown_blockers", "Hooks and objects at which deletes have stopped.",
      samples.teardown_blockers);
  set("belay_self_protected", "1 while belay's own release is guarded.", samples.self_protected);
  TrashSamples& trash = samples.trash;
  set("belay_trash_enabled", "1 when the agent is to keep the volumes that lose their claims.",
      trash.enabled);
  set("belay_trash_hold_in_force", "1 when a request through the API server met the hold's refusal.",
      trash.hold_in_force);
  for (const bool permitted : {true, false}) {
    const prometheus::Labels labels = {{"permitted", permitted ? "true" : "false"}};
    set("belay_trash_volumes", "Volumes in the trash, by whether their deletion was permitted.",
        trash.volumes[permitted], labels);
    set("belay_trash_bytes", "The capacity of those volumes.", trash.bytes[permitted], labels);
  }
  set("belay_trash_last_unpermitted_timestamp_seconds",
      "Unix time at which the newest volume without a permit entered the trash.",
      trash.last_entered.time_since_epoch().count());
  set("belay_trash_next_unpermitted_expiry_timestamp_seconds",
      "Unix time at which the first volume without a permit is erased.",
      trash.next_expiry.time_since_epoch().count());
  set("belay_trash_stuck_volumes",
      "Volumes that are overdue, cannot expire, or were freed and are not erased yet.", trash.stuck);
  set("belay_trash_held_volumes", "Volumes with no claim that only the admission policy keeps.", trash.held);
  for (const core::State state : core::kStates) {
    for (const Level level : {Level::kObserved, Level::kManaged, Level::kProtected}) {
      set("belay_releases", "Releases, by level of protection and state.", samples.releases[{level, state}],
          {{"level", fmt::to_string(level)}, {"state", fmt::to_string(state)}});
    }
    if (state == core::State::kHealthy || core::HasEnded(state)) continue;
    set("belay_release_stuck_seconds", "The longest that a release in this state has not changed.",
        samples.longest_unchanged[state].count(), {{"state", fmt::to_string(state)}});
  }
  for (const core::Cover cover : core::kCovers) {
    set("belay_claims", "PersistentVolumeClaims, by whether they are guarded and why.", samples.claims[cover],
        {{"guarded", IsGuarded(cover) ? "true" : "false"}, {"reason", fmt::to_string(cover)}});
  }
  for (const auto& [engine, unreadable] : samples.unreadable) {
    set("belay_engine_unreadable", "1 when the engine is in use, and its objects cannot be read.", unreadable,
        {{"engine", engine}});
    for (const Intent intent : kIntents) {
      set("belay_engine_releases", "Releases, by what their engine wants.", samples.intents[{engine, intent}],
          {{"engine", engine}, {"intent", fmt::to_string(intent)}});
    }
  }
  const prometheus::TextSerializer text;
  return text.Serialize(registry_.Collect()) + text.Serialize(sampled.Collect());
}

}  // namespace belay::telemetry
