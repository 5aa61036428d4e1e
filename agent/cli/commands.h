// Each function adds the commands of one file, with their flags.
#pragma once

#include "agent/cli/connection.h"
#include "agent/cli/flags.h"
#include "agent/cli/terminal.h"

namespace belay::cli {

// In read.cc.
void AddReading(Subcommand root, Options& options);
Outcome ListTrash(const Options& options);
Outcome ListOperations(const Options& options);
Outcome ShowOperation(const Options& options);
absl::StatusOr<std::vector<std::string>> ReleaseNames(const GlobalOptions& options);

// In change.cc.
void AddChanges(Subcommand root, Options& options);
// Plans, shows, asks and carries out. `kind` is as in Operation.kind.
Outcome RunChange(const std::string& kind, v1::PlanRequest request, const Options& options);
// Adds --yes, --dry-run and --expect-plan.
void AddConfirmation(Subcommand command, Options& options);

// In operations.cc.
void AddOperations(Subcommand root, Options& options);
using Stream = std::function<absl::Status(const Connection::Reader<v1::Operation>&)>;
// Shows the progress and the result of the operation that `stream` reports.
Outcome Follow(Connection& connection, const Stream& stream, const Options& options);
// With -o, standard output is kept for the one document.
Output TextOutput(const Options& options);
// Prints the message with -o, and otherwise the text.
Outcome Show(const Options& options, const google::protobuf::Message& message, const std::string& text);
// The exit status for a command that failed.
Exit ExitFor(const absl::Status& error);

void AddEvents(Subcommand root, Options& options);
void AddPermits(Subcommand root, Options& options);
void AddJournal(Subcommand root, Options& options);
void AddAgent(Subcommand root, Options& options);

// In the source that version.cmake writes.
extern const char* const kVersion;
extern const char* const kCommit;

}  // namespace belay::cli
