#include "agent/api/backups.h"

#include <spdlog/spdlog.h>

#include <istream>

#include "agent/backup/archive.h"
#include "agent/backup/backups.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/operations/teardown/teardown.h"

namespace belay::api {
namespace {

using BackupListing = backup::Backups::Listing;

// Beyond this many, a plan only counts the backups that go.
constexpr std::size_t kMaxPrunedInPlan = 10;

absl::Status RequireForBackups(const Context& context, const Caller& caller, const std::string& verb) {
  if (context.backups == nullptr)
    return FailedPrecondition("only an agent has backups, and this cluster has none");
  BELAY_RETURN_IF_ERROR(Require(context, caller, operations::ReadRight("")));
  return verb == "list" ? absl::OkStatus() : Require(context, caller, {verb, "", "secrets"});
}

v1::Backup BackupToProto(const core::Backup& stored, const core::Backup& own) {
  v1::Backup message;
  message.set_name(backup::NameOf(stored));
  *message.mutable_time() = operations::ToProto(stored.time);
  message.set_size_bytes(stored.bytes);
  message.set_cluster(stored.cluster);
  message.set_label(stored.label);
  message.set_journal(stored.journal);
  message.set_partial(stored.partial);
  message.set_this_cluster(stored.cluster == own.cluster);
  message.set_this_journal(stored.SharesJournalWith(own));
  return message;
}

absl::Status SealBackupPlan(v1::Plan& plan, const std::string& expected_digest) {
  plan.set_digest(operations::DigestOf(plan));
  if (expected_digest.empty() || expected_digest == plan.digest()) return absl::OkStatus();
  return operations::Refusal(v1::REASON_PLAN_CHANGED,
                             "the plan has changed since it was shown; nothing was done");
}

v1::Plan PlanBackup(const backup::Backups& backups, const std::vector<core::Backup>& to_prune) {
  v1::Plan plan;
  plan.set_summary("back the journal up to " + backups.options().url);
  operations::AddStep(plan, "encrypt a snapshot of the journal, and upload it");
  const std::string why = fmt::format("this journal's newest {} are kept", backups.options().keep);
  if (to_prune.size() > kMaxPrunedInPlan) {
    operations::AddStep(
        plan, fmt::format("delete {} backups, up to {}", to_prune.size(), backup::NameOf(to_prune.back())),
        why);
  } else {
    for (const core::Backup& old : to_prune)
      operations::AddStep(plan, "delete the backup " + backup::NameOf(old), why);
  }
  if (const backup::Report report = backups.report(); report.awaited)
    plan.add_warnings(backups.DescribeLoss(report));
  return plan;
}

absl::StatusOr<core::Backup> ChooseBackup(backup::Backups& backups, const BackupListing& listing,
                                          const std::string& name) {
  if (name.empty()) {
    if (std::optional<core::Backup> latest = core::BackupToRestore(listing.stored, listing.own))
      return *latest;
    return NotFound(
        "{} has no backup of an earlier journal of this cluster. To take one of this journal's own, or one "
        "from "
        "before the cluster was rebuilt, name it. See: belay journal backups --all-clusters",
        backups.options().url);
  }
  if (const std::optional<core::Backup> named = backup::ParseName(name)) {
    const auto source = named->cluster == listing.own.cluster ? listing : backups.List(/*all_clusters=*/true);
    BELAY_RETURN_IF_ERROR(source.status());
    for (const core::Backup& each : source->stored) {
      if (backup::NameOf(each) == name) return each;
    }
  }
  return NotFound("{} has no backup of that name. See: belay journal backups --all-clusters",
                  backups.options().url);
}

v1::Plan PlanRestore(const BackupListing& listing, const core::Backup& chosen,
                     const journal::VerifyReport& counts) {
  v1::Plan plan;
  plan.set_summary("restore the journal from its backup of " + FormatTime(chosen.time));
  operations::AddStep(plan, "add what the journal lacks from " + backup::NameOf(chosen),
                      fmt::format("it is intact (releases: {}, revisions: {}, events: {})\n"
                                  "a restore authorises no removal or expiry, and resumes no operation",
                                  counts.releases, counts.revisions, counts.events));
  if (chosen.cluster != listing.own.cluster) {
    plan.add_warnings(
        "another cluster made this backup. Go on only if this cluster replaces that one: its releases and "
        "their "
        "Secrets cannot be taken out of the journal again");
  }
  if (chosen.partial)
    plan.add_warnings("this backup is partial: its journal followed a lost one, and had not been restored");
  for (const core::Backup& newer : core::BackupsPassedOver(listing.stored, listing.own, chosen)) {
    plan.add_warnings(
        "another journal of this cluster has a newer backup. To add that too, run: belay journal restore " +
        backup::NameOf(newer));
  }
  return plan;
}

v1::Finding DiagnoseSchedule(const backup::Options& options, const backup::Report& report, bool with_cause) {
  const Seconds age = report.AgeAt(Now());
  const bool none = report.memo.last_backup == Time();
  std::string text = none
                         ? "this journal has no backup yet"
                         : fmt::format("the last was made at {}, and one is due every {}",
                                       FormatTime(report.memo.last_backup), FormatDuration(options.interval));
  const bool failed = !report.failure.empty();
  if (failed) text += "; the last attempt failed: " + (with_cause ? report.failure : "see the agent's log");
  const bool overdue = none ? failed : age > 2 * options.interval;
  return operations::FindingOf("backup",
                               overdue          ? v1::Finding::SEVERITY_PROBLEM
                               : none || failed ? v1::Finding::SEVERITY_WARNING
                                                : v1::Finding::SEVERITY_OK,
                               text);
}

}  // namespace

absl::StatusOr<v1::ListBackupsResponse> ListBackups(Context& context, const Caller& caller,
                                                    const v1::ListBackupsRequest& request) {
  BELAY_RETURN_IF_ERROR(RequireForBackups(context, caller, "list"));
  BELAY_ASSIGN_OR_RETURN(const BackupListing listing, context.backups->List(request.all_clusters()));
  v1::ListBackupsResponse response;
  for (const core::Backup& each : listing.stored) *response.add_backups() = BackupToProto(each, listing.own);
  if (const auto latest = core::BackupToRestore(listing.stored, listing.own))
    response.set_default_name(backup::NameOf(*latest));
  return response;
}

absl::StatusOr<v1::BackupJournalResponse> BackupJournal(Context& context, const Caller& caller,
                                                        const v1::BackupJournalRequest& request) {
  BELAY_RETURN_IF_ERROR(RequireForBackups(context, caller, request.dry_run() ? "list" : "update"));
  v1::BackupJournalResponse response;
  const auto approve = [&](const std::vector<core::Backup>& to_prune) -> absl::StatusOr<bool> {
    *response.mutable_plan() = PlanBackup(*context.backups, to_prune);
    BELAY_RETURN_IF_ERROR(SealBackupPlan(*response.mutable_plan(), request.plan_digest()));
    if (!request.dry_run()) spdlog::info("{} backs the journal up", caller.name);
    return !request.dry_run();
  };
  BELAY_ASSIGN_OR_RETURN(const auto made, context.backups->BackUp(approve));
  if (!made) return response;
  *response.mutable_backup() = BackupToProto(made->backup, made->backup);
  for (const core::Backup& old : made->pruned) response.add_pruned(backup::NameOf(old));
  response.set_prune_error(Message(made->pruning));
  return response;
}

absl::StatusOr<v1::RestoreJournalResponse> RestoreJournal(Context& context, const Caller& caller,
                                                          const v1::RestoreJournalRequest& request) {
  BELAY_RETURN_IF_ERROR(RequireForBackups(context, caller, request.dry_run() ? "list" : "update"));
  backup::Backups& backups = *context.backups;
  BELAY_ASSIGN_OR_RETURN(const BackupListing listing, backups.List(/*all_clusters=*/false));
  BELAY_ASSIGN_OR_RETURN(const core::Backup chosen, ChooseBackup(backups, listing, request.name()));
  const auto download = backups.Fetch(chosen);
  if (absl::IsDataLoss(download.status()))
    return DataLoss("{}. For others, see: belay journal backups", Message(download.status()));
  BELAY_RETURN_IF_ERROR(download.status());
  v1::Plan plan = PlanRestore(listing, chosen, (*download)->counts());
  BELAY_RETURN_IF_ERROR(SealBackupPlan(plan, request.plan_digest()));

  journal::ImportReport added;
  if (!request.dry_run()) {
    std::istream input(download->get());
    BELAY_ASSIGN_OR_RETURN(added, context.inventory.Import(context.journal, input));
    backups.NoteRestore(listing, chosen, caller.name);
  }
  auto response = operations::WithCounts<v1::RestoreJournalResponse>(added);
  *response.mutable_plan() = std::move(plan);
  *response.mutable_backup() = BackupToProto(chosen, listing.own);
  return response;
}

void NoteImport(Context& context) {
  if (context.backups != nullptr) context.backups->NoteImport();
}

std::vector<v1::Finding> DiagnoseBackups(const Context& context, const Caller& caller) {
  if (context.backups == nullptr) return {};
  const backup::Backups& backups = *context.backups;
  const backup::Report report = backups.report();
  std::vector<v1::Finding> findings;
  if (const std::string loss = backups.DescribeLoss(report); !loss.empty()) {
    findings.push_back(operations::FindingOf(
        "journal", report.awaited ? v1::Finding::SEVERITY_PROBLEM : v1::Finding::SEVERITY_WARNING, loss));
  }
  if (!backups.enabled()) {
    findings.push_back(operations::FindingOf(
        "backup", v1::Finding::SEVERITY_WARNING,
        "backups are off, so pruned revisions and the trash's copies would be lost with the journal's disk"));
    return findings;
  }
  // A cause can name a release of any namespace.
  const bool with_cause = !report.failure.empty() && Require(context, caller, operations::ReadRight("")).ok();
  findings.push_back(DiagnoseSchedule(backups.options(), report, with_cause));
  if (backups.key_shares_file_system()) {
    findings.push_back(operations::FindingOf("backup", v1::Finding::SEVERITY_WARNING,
                                             "the key is on the same file system as the journal, and no "
                                             "backup opens without it: keep a copy elsewhere"));
  }
  return findings;
}

}  // namespace belay::api
