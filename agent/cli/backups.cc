#include "agent/cli/backups.h"

#include "agent/base/time.h"
#include "agent/cli/commands.h"
#include "agent/cli/render.h"
#include "agent/cli/reviewed_plan.h"

namespace belay::cli {
namespace {

std::string BackupSize(std::int64_t bytes) {
  constexpr std::int64_t kKibi = 1024;
  if (bytes < kKibi * kKibi) return fmt::format("{}Ki", (bytes + kKibi - 1) / kKibi);
  return fmt::format("{}Mi", (bytes + kKibi * kKibi - 1) / (kKibi * kKibi));
}

std::string BackupOrigin(const v1::Backup& backup, const std::string& default_name) {
  if (backup.name() == default_name) return "an earlier journal; restore's default";
  if (backup.this_journal()) return "this journal";
  return backup.this_cluster() ? "an earlier journal" : "another cluster";
}

Outcome ListJournalBackups(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global, IfSilent::kFail));
  v1::ListBackupsRequest request;
  request.set_all_clusters(options.journal.all_clusters);
  BELAY_ASSIGN_OR_RETURN(const auto response, connection.Call(&Stub::ListBackups, request));
  Table table({"NAME", "MADE", "SIZE", "FROM"});
  for (const v1::Backup& each : response.backups()) {
    table.Add({each.name(), FormatTime(Time(Seconds(each.time().seconds()))), BackupSize(each.size_bytes()),
               BackupOrigin(each, response.default_name())});
  }
  return Show(options, response, response.backups().empty() ? "There are no backups.\n" : table.Take());
}

// Shows the plan. Returns how the command ends, or nothing when it is to go on.
std::optional<Outcome> ConfirmBackupPlan(const Options& options, const v1::Plan& plan) {
  const Output output = TextOutput(options);
  output.Write(RenderPlan(plan, false, output.style()));
  if (absl::Status same = CheckExpectedPlan(plan, options.change); !same.ok())
    return Outcome(std::move(same));
  if (options.change.dry_run) return Show(options, plan, RenderDigest(plan));
  if (!options.change.yes && !Ask("Go ahead?", {})) return Outcome(Exit::kRefused);
  return std::nullopt;
}

Outcome BackUpJournal(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global, IfSilent::kFail));
  v1::BackupJournalRequest request;
  request.set_dry_run(true);
  BELAY_ASSIGN_OR_RETURN(const auto planned, connection.Call(&Stub::BackupJournal, request));
  if (std::optional<Outcome> end = ConfirmBackupPlan(options, planned.plan())) return *end;

  request.set_dry_run(false);
  // The schedule may prune meanwhile, and --yes is a yes to the rule.
  if (!options.change.yes || !options.change.expect_plan.empty())
    request.set_plan_digest(planned.plan().digest());
  BELAY_ASSIGN_OR_RETURN(const auto done, connection.Call(&Stub::BackupJournal, request));
  if (!done.prune_error().empty()) Warn(done.prune_error());
  return Show(options, done,
              fmt::format("Stored {} ({}).\n", Printable(done.backup().name()),
                          BackupSize(done.backup().size_bytes())));
}

Outcome RestoreJournalBackup(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global, IfSilent::kFail));
  v1::RestoreJournalRequest request;
  request.set_name(options.journal.backup);
  request.set_dry_run(true);
  BELAY_ASSIGN_OR_RETURN(const auto planned, connection.Call(&Stub::RestoreJournal, request));
  if (std::optional<Outcome> end = ConfirmBackupPlan(options, planned.plan())) return *end;

  request.set_dry_run(false);
  request.set_name(planned.backup().name());
  request.set_plan_digest(planned.plan().digest());
  BELAY_ASSIGN_OR_RETURN(const auto added, connection.Call(&Stub::RestoreJournal, request));
  return Show(options, added,
              fmt::format("Added {}, {} and {}.\n", Count(added.releases(), "release"),
                          Count(added.revisions(), "revision"), Count(added.events(), "event")));
}

}  // namespace

void AddBackups(Subcommand journal, Options& options) {
  AddConfirmation(journal.Add("backup", BackUpJournal, "Back the journal up to object storage now"), options);
  journal.Add("backups", ListJournalBackups, "List the backups in object storage")
      .Switch("--all-clusters", options.journal.all_clusters,
              "Also those of other clusters that share the bucket");
  const Subcommand restore =
      journal.Add("restore", RestoreJournalBackup, "Add what a backup has and the journal lacks");
  restore.Text("BACKUP", options.journal.backup, "", "The default is the lost journal's latest").Name();
  AddConfirmation(restore, options);
}

}  // namespace belay::cli
