// The grammar of the command line.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "agent/cli/commands.h"
#include "agent/cli/options.h"
#include "agent/cli/words.h"

namespace belay::cli {

enum class Verb : std::uint8_t {
  kNone,
  kAgent,
  kVersion,
  kCompletion,
  kStatus,
  kHistory,
  kDiff,
  kDoctor,
  kApply,
  kRollback,
  kRecover,
  kPermit,
  kLetGo,
  kDelete,
  kListOperations,
  kGetOperation,
  kWatchOperation,
  kCancelOperation,
  kExportJournal,
  kImportJournal,
  kVerifyJournal,
  kArgoGenerate,
  kArgoPreDelete,
};

struct Invocation {
  Verb verb = Verb::kNone;
  Options options;
};

// Text that answers the command line by itself: help, or with kUsage what is wrong.
struct Reply {
  Exit exit = Exit::kDone;
  std::string text;
};

// `program` is what help calls the binary, and `words` follow it.
std::variant<Invocation, Reply> ParseArguments(const std::string& program,
                                               const std::vector<std::string>& words);

CommandTree DescribeCommands();

}  // namespace belay::cli
