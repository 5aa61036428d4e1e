// What commands are defined with. A flag stores into a variable that outlives the parse.
#pragma once

#include <absl/status/statusor.h>

#include "agent/cli/options.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace belay::cli {

enum class Exit : std::uint8_t { kDone = 0, kError = 1, kUsage = 2, kRefused = 3 };
using Outcome = absl::StatusOr<Exit>;
// Prints its own results, and leaves errors to the caller.
using Action = std::function<Outcome(const Options&)>;

// A flag or, with a name that has no dash, a positional argument.
struct Argument {
  Argument Required() const;
  Argument Needs(Argument other) const;
  Argument FromEnvironment(const std::string& name) const;
  Argument ShowDefault(const std::string& text) const;
  Argument Utf8() const;
  // UTF-8 that does not start with a dash.
  Argument Name(bool may_be_empty = false) const;
  // kubectl and Helm also accept -n=VALUE.
  Argument Short() const;

  CLI::Option* option;
};

struct Subcommand {
  using Word = const std::string&;

  // With no action it only groups others.
  Subcommand Add(Word name, Action action, Word help) const;
  // Runs once this command's flags have been read.
  void Finally(std::function<void()> step) const;

  Argument Switch(Word name, bool& value, Word help) const;
  Argument Text(Word name, std::string& value, Word type, Word help) const;
  Argument Path(Word name, std::filesystem::path& value, Word type, Word help) const;
  // `choices` are joined by "|".
  Argument Choice(Word name, std::string& value, Word choices, Word help) const;
  // Takes one word each time, whole: commas and brackets are for whoever reads it.
  Argument Repeatable(Word name, std::vector<std::string>& values, Word type, Word help) const;
  Argument Objects(Word name, std::vector<ObjectRef>& values, Word help) const;
  Argument OtherRelease(Word name, std::optional<ReleaseKey>& value, Word help) const;
  Argument Number(Word name, int& value, int least, Word help) const;
  Argument Duration(Word name, Seconds& value, Word help) const;
  Argument Release(Options& options) const { return Text("NAME", options.name, "", "The release").Name(); }

  CLI::App* app;
  Action* chosen;  // Gets the action of the innermost command that the words name.
};

}  // namespace belay::cli
