// The grammar of the command line.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <variant>

#include "agent/base/time.h"
#include "agent/cli/flags.h"
#include "agent/model/common.h"
#include "agent/model/object.h"

namespace belay::cli {

// Kind/name or Kind/namespace/name. The data kinds may be spelled as kubectl allows.
absl::StatusOr<ObjectRef> ParseObject(const std::string& text);

struct Completion {
  std::vector<std::string> candidates;
  bool releases = false;                      // Release names fit too.
  std::map<std::string, std::string> values;  // Of the flags so far, by long name.
};

// `words` follow the program's name. The last is the one being typed, and may be empty.
Completion Complete(const CLI::App& root, std::span<const std::string> words);

// For bash, zsh or fish. The script gets its candidates from `belay __complete WORD...`.
std::string_view CompletionScript(std::string_view shell);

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
