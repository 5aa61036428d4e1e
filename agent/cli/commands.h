// One function for each command. They print their own results, and leave errors to the caller.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "agent/cli/options.h"

namespace belay::cli {

enum class Exit : std::uint8_t { kDone = 0, kError = 1, kUsage = 2, kRefused = 3 };
using Outcome = absl::StatusOr<Exit>;

// In read.cc.
Outcome ShowStatus(const Options& options);
Outcome ShowHistory(const Options& options);
Outcome ShowDiff(const Options& options);
Outcome ListOperations(const Options& options);
Outcome ShowOperation(const Options& options);
Outcome Doctor(const Options& options);
absl::StatusOr<std::vector<std::string>> ReleaseNames(const GlobalOptions& options);

// In change.cc.
Outcome Apply(const Options& options);
Outcome Rollback(const Options& options);
Outcome Recover(const Options& options);
Outcome GrantPermit(const Options& options);
Outcome LetGo(const Options& options);
Outcome Delete(const Options& options);
Outcome WatchOperation(const Options& options);
Outcome CancelOperation(const Options& options);
// The exit status for a command that failed.
Exit ExitFor(const absl::Status& error);

// In journal.cc.
Outcome ExportJournal(const Options& options);
Outcome ImportJournal(const Options& options);
Outcome VerifyJournal(const Options& options);

// In argocd.cc.
Outcome ArgoGenerate(const Options& options);
Outcome ArgoPreDelete(const Options& options);

}  // namespace belay::cli
