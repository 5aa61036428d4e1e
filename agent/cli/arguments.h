// The grammar of the command line.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "agent/cli/flags.h"
#include "agent/cli/words.h"

namespace belay::cli {

struct Invocation {
  Action action;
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

// Complete, by this grammar.
Completion CompleteArguments(std::span<const std::string> words);

}  // namespace belay::cli
