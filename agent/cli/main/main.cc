
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "agent/base/status.h"
#include "agent/cli/arguments.h"
#include "agent/cli/commands.h"
#include "agent/cli/terminal.h"
#include "agent/operations/apply/helm_memory.h"
#include "agent/telemetry/logging.h"

namespace belay::cli {
namespace {

// A shell puts a candidate on the command line unquoted, and a tenant chooses a record's name.
bool IsSafeInShell(const std::string& name) {
  return name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-") == std::string::npos;
}

Outcome PrintCompletions(std::span<const std::string> words) {
  Completion completion = CompleteArguments(words);
  if (completion.releases) {
    BELAY_RETURN_IF_ERROR(telemetry::ConfigureLogging("error", "text"));
    std::map<std::string, std::string>& flags = completion.values;
    BELAY_ASSIGN_OR_RETURN(
        const std::vector<std::string> names,
        ReleaseNames({.kube = {.kubeconfig = flags["--kubeconfig"], .context = flags["--context"]},
                      .ns = flags["--namespace"],
                      .agent = flags["--agent"],
                      .agent_ca = flags["--agent-ca"],
                      .as = flags["--as"]}));
    for (const std::string& name : names) {
      if (name.starts_with(words.back()) && IsSafeInShell(name)) completion.candidates.push_back(name);
    }
  }
  for (const std::string& candidate : completion.candidates) BELAY_RETURN_IF_ERROR(Print(candidate + "\n"));
  return Exit::kDone;
}

Outcome Dispatch(const std::filesystem::path& program, const std::vector<std::string>& words) {
  if (!words.empty() && words[0] == "__complete") return PrintCompletions(std::span(words).subspan(1));
  const auto parsed =
      ParseArguments(program.filename() == "kubectl-belay" ? "kubectl belay" : "belay", words);
  if (const auto* reply = std::get_if<Reply>(&parsed)) {
    Output(reply->exit == Exit::kDone ? stdout : stderr).Write(reply->text);
    return reply->exit;
  }
  const auto& [action, options] = std::get<Invocation>(parsed);
  BELAY_RETURN_IF_ERROR(telemetry::ConfigureLogging(options.log_level, options.log_format));
  operations::SetHelmMemoryLimit(static_cast<std::size_t>(options.global.helm_memory_mib) << 20);
  return action(options);
}

}  // namespace
}  // namespace belay::cli

int main(int argc, char** argv) {
  // A closed pipe or a file size limit then fails one write, and not the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const belay::cli::Outcome outcome = belay::cli::Dispatch(argv[0], {argv + 1, argv + argc});
  if (!outcome.ok()) belay::cli::ReportError(belay::Message(outcome.status()));
  // All output is flushed, and gRPC's threads may still be using statics.
  std::_Exit(static_cast<int>(outcome.ok() ? *outcome : belay::cli::ExitFor(outcome.status())));
}
