// Runs another program, with no shell in between.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <filesystem>
#include <stop_token>

#include "agent/base/files.h"
#include "agent/model/common.h"

namespace belay {

struct Command {
  std::vector<std::string> argv;           // A first word with no slash is looked up in this process's PATH.
  std::map<std::string, std::string> env;  // Added to this process's environment.
  bool replace_env = false;                // The child sees `env` alone.
  std::filesystem::path cwd;
  std::string input;  // Standard input.
  // The child uses this process's standard input and standard error, so that it can prompt.
  bool interactive = false;
  bool shows_errors = false;  // It uses this process's standard error in any case.
  std::optional<std::chrono::milliseconds> timeout;
  std::chrono::milliseconds grace = std::chrono::seconds(5);  // Between SIGTERM and SIGKILL.
  std::size_t max_output_bytes = std::size_t{64} << 20;       // For each of the two streams.
  std::stop_token stop;
  std::vector<int> descriptors;             // The child has these too, under the same numbers.
  const Descriptor* output_file = nullptr;  // Takes standard output, in place of CommandResult::out.
  // When set, standard error is cut here, and no amount of it is an error.
  std::optional<std::size_t> kept_error_bytes;
  // Called with the child's id every 10 ms. An error kills the child at once, and is Run's.
  std::function<absl::Status(pid_t)> watch;
};

struct CommandResult {
  int exit_code = 0;  // 128 + N after signal N.
  std::string out;
  std::string err;
};

// A failing exit code is a result, not an error. The errors are NotFound (no such program), DeadlineExceeded,
// Cancelled and ResourceExhausted (too much output). The child never outlives the call or this process.
absl::StatusOr<CommandResult> Run(const Command& command);

}  // namespace belay
