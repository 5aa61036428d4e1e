// The journal commands, through the API or on a state folder's files.
#include "agent/journal/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <iostream>

#include "agent/base/crypto.h"
#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/cli/backups.h"
#include "agent/cli/commands.h"
#include "agent/cli/connection.h"
#include "agent/cli/render.h"
#include "agent/cli/reviewed_plan.h"
#include "agent/cli/terminal.h"
#include "agent/operations/action.h"

namespace belay::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::unique_ptr<journal::Journal>> OpenFolder(const JournalOptions& options, bool writing) {
  return journal::Journal::Open(
      {.dir = options.state_dir, .key_file = options.key_file, .exclusive = writing, .create = writing});
}

// This machine's journal must never pass for that of an agent that does not answer.
absl::StatusOr<Connection> Connect(const Options& options) {
  return Connection::Open(options.global, IfSilent::kFail);
}

std::string Counts(const auto& response) {
  return fmt::format("{}, {} and {}", Count(response.releases(), "release"),
                     Count(response.revisions(), "revision"), Count(response.events(), "event"));
}

absl::Status Export(const Options& options, const journal::Sink& sink) {
  if (!options.journal.state_dir.empty()) {
    BELAY_ASSIGN_OR_RETURN(const auto journal, OpenFolder(options.journal, false));
    return journal->Export(sink);
  }
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connect(options));
  return connection.Stream(&Stub::ExportJournal, v1::ExportJournalRequest(),
                           [&](const auto& each) { return sink(each.chunk()); });
}

// A failed export leaves an earlier one at `path` as it was. A pipe, device or link is written through.
absl::Status ExportToFile(const Options& options, const std::string& path) {
  const auto failure = [&] {
    return absl::UnknownError(Message(absl::ErrnoToStatus(errno, "cannot write " + path)));
  };
  std::error_code ignored;
  const fs::file_status existing = fs::symlink_status(path, ignored);
  const bool replace = !fs::exists(existing) || fs::is_regular_file(existing);
  const std::string draft = replace ? path + "." + RandomHex(4) : path;
  const Descriptor file(
      open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (replace ? O_EXCL : O_TRUNC), 0600));
  if (!file.valid()) return failure();
  absl::Status status = Export(
      options, [&](std::string_view bytes) { return file.WriteAll(bytes) ? absl::OkStatus() : failure(); });
  if (!replace) return status;
  if (status.ok() && (fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0)) status = failure();
  if (!status.ok()) fs::remove(draft, ignored);
  return status;
}

absl::StatusOr<v1::VerifyJournalResponse> Verify(const Options& options) {
  if (options.journal.state_dir.empty()) {
    BELAY_ASSIGN_OR_RETURN(Connection connection, Connect(options));
    return connection.Call(&Stub::VerifyJournal, v1::VerifyJournalRequest());
  }
  BELAY_ASSIGN_OR_RETURN(const auto journal, OpenFolder(options.journal, false));
  BELAY_ASSIGN_OR_RETURN(const journal::VerifyReport report, journal->Verify());
  return operations::WithCounts<v1::VerifyJournalResponse>(report);
}

absl::StatusOr<v1::ImportJournalResponse> ImportToFolder(const JournalOptions& options, std::istream& input) {
  BELAY_ASSIGN_OR_RETURN(const auto journal, OpenFolder(options, true));
  BELAY_ASSIGN_OR_RETURN(const journal::ImportReport report, journal->Import(input));
  return operations::WithCounts<v1::ImportJournalResponse>(report);
}

Outcome ExportJournal(const Options& options) {
  const std::string& file = options.journal.file;
  if (!file.empty() && file != "-") {
    BELAY_RETURN_IF_ERROR(ExportToFile(options, file));
  } else if (isatty(STDOUT_FILENO) == 1) {
    ReportError("an export holds every release's Secrets; redirect it, or pass --output FILE");
    return Exit::kUsage;
  } else {
    BELAY_RETURN_IF_ERROR(Export(options, [](std::string_view bytes) { return Print(bytes); }));
  }
  return Exit::kDone;
}

Outcome ImportJournal(const Options& options) {
  const JournalOptions& flags = options.journal;
  std::ifstream file;
  if (flags.file != "-") {
    file.open(flags.file, std::ios::binary);
    file.peek();
    if (file.fail())
      return absl::InvalidArgumentError(Message(absl::ErrnoToStatus(errno, "cannot read " + flags.file)));
  }
  std::istream& input = flags.file == "-" ? std::cin : file;

  std::optional<Connection> connection;
  std::string target = "the journal in " + flags.state_dir;
  if (flags.state_dir.empty()) {
    BELAY_ASSIGN_OR_RETURN(connection, Connect(options));
    target = connection->in_process() ? "this machine's journal" : "the agent's journal";
  }
  const Output output = TextOutput(options);
  v1::Plan plan;
  plan.set_summary(fmt::format("import {} into {}", Printable(flags.file), Printable(target)));
  operations::AddStep(plan, "add the releases, revisions and events that the journal lacks",
                      "an import authorises nothing, and changes nothing in the cluster");
  output.Write(RenderPlan(plan, false, output.style()));
  if (options.change.dry_run || !options.change.expect_plan.empty()) {
    Sha256 contents;
    for (std::array<char, 65536> piece{}; input.read(piece.data(), piece.size()).gcount() > 0;)
      contents.Update({piece.data(), static_cast<std::size_t>(input.gcount())});
    plan.set_digest(Sha256Hex(contents.FinishHex() + target));
    input.clear();
    BELAY_RETURN_IF_ERROR(CheckExpectedPlan(plan, options.change));
    if (options.change.dry_run) {
      output.Write(RenderDigest(plan));
      return Show(options, plan, "");
    }
    if (!input.seekg(0)) return InvalidArgument("--expect-plan reads the export twice, so it needs a file");
  }
  if (!options.change.yes && !Ask("Go ahead?", {})) return Exit::kRefused;

  BELAY_ASSIGN_OR_RETURN(const v1::ImportJournalResponse added,
                         connection ? connection->ImportJournal(input) : ImportToFolder(flags, input));
  return Show(options, added, fmt::format("Added {}.\n", Counts(added)));
}

Outcome VerifyJournal(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(const v1::VerifyJournalResponse report, Verify(options));
  std::string text = fmt::format(
      "Checked {}: {}.\n", Counts(report),
      report.problems().empty() ? "the journal is sound" : Count(report.problems_size(), "problem"));
  for (const std::string& problem : report.problems()) text += Indented(problem, "  ");
  BELAY_RETURN_IF_ERROR(Show(options, report, text).status());
  return report.problems().empty() ? Exit::kDone : Exit::kRefused;
}

}  // namespace

void AddJournal(Subcommand root, Options& options) {
  JournalOptions& flags = options.journal;
  const Subcommand journal =
      root.Add("journal", nullptr, "Back up, restore, export, import or verify the journal");
  AddBackups(journal, options);
  const Subcommand save = journal.Add("export", ExportJournal, "Write the journal out, NOT encrypted");
  save.Text("--output", flags.file, "FILE", "Made with mode 0600; the default is standard output");
  const Subcommand load =
      journal.Add("import", ImportJournal, "Add what an export has and the journal lacks");
  load.Text("FILE", flags.file, "", "An export; - is standard input").Required();
  AddConfirmation(load, options);
  for (const Subcommand command : {save, load, journal.Add("verify", VerifyJournal, "Check every entry")}) {
    const Argument folder =
        command.Text("--state-dir", flags.state_dir, "DIR", "Work on this folder's files, with no cluster");
    command.Text("--journal-key-file", flags.key_file, "FILE", "Its key, if that is elsewhere").Needs(folder);
  }
}

}  // namespace belay::cli
