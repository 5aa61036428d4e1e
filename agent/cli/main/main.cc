#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "agent/base/status.h"
#include "agent/cli/arguments.h"
#include "agent/cli/commands.h"
#include "agent/cli/terminal.h"
#include "agent/cli/words.h"
#include "agent/daemon/agent.h"
#include "agent/telemetry/logging.h"

namespace belay::cli {

// Defined in the source that version.cmake writes.
extern const char* const kVersion;
extern const char* const kCommit;

namespace {

Outcome RunAgent(const Options& options) {
  daemon::Options agent = options.agent;
  agent.kube = options.global.kube;
  agent.helm = options.global.helm;
  agent.version = kVersion;
  agent.commit = kCommit;
  const absl::Status status = daemon::Run(agent, CatchInterrupts());
  if (status.ok()) return Exit::kDone;
  spdlog::error("{}", Message(status));
  return Exit::kError;
}

Outcome ShowVersion(const Options& options) {
  const std::string& format = options.global.output;
  std::string_view layout = "belay {} (commit {})\n";
  if (format == "json") layout = "{{\"version\": \"{}\", \"commit\": \"{}\"}}\n";
  if (format == "yaml") layout = "version: \"{}\"\ncommit: \"{}\"\n";
  BELAY_RETURN_IF_ERROR(Print(fmt::format(fmt::runtime(layout), kVersion, kCommit)));
  return Exit::kDone;
}

Outcome PrintCompletionScript(const Options& options) {
  BELAY_RETURN_IF_ERROR(Print(CompletionScript(options.shell)));
  return Exit::kDone;
}

// A shell puts a candidate on the command line unquoted, and a tenant chooses a record's name.
bool IsSafeInShell(const std::string& name) {
  return name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-") == std::string::npos;
}

Outcome PrintCompletions(std::span<const std::string> words) {
  Completion completion = Complete(DescribeCommands(), words);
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

Outcome Perform(Verb verb, const Options& options) {
  switch (verb) {
    case Verb::kAgent:
      return RunAgent(options);
    case Verb::kVersion:
      return ShowVersion(options);
    case Verb::kCompletion:
      return PrintCompletionScript(options);
    case Verb::kStatus:
      return ShowStatus(options);
    case Verb::kHistory:
      return ShowHistory(options);
    case Verb::kDiff:
      return ShowDiff(options);
    case Verb::kDoctor:
      return Doctor(options);
    case Verb::kApply:
      return Apply(options);
    case Verb::kRollback:
      return Rollback(options);
    case Verb::kRecover:
      return Recover(options);
    case Verb::kPermit:
      return GrantPermit(options);
    case Verb::kLetGo:
      return LetGo(options);
    case Verb::kDelete:
      return Delete(options);
    case Verb::kListOperations:
      return ListOperations(options);
    case Verb::kGetOperation:
      return ShowOperation(options);
    case Verb::kWatchOperation:
      return WatchOperation(options);
    case Verb::kCancelOperation:
      return CancelOperation(options);
    case Verb::kExportJournal:
      return ExportJournal(options);
    case Verb::kImportJournal:
      return ImportJournal(options);
    case Verb::kVerifyJournal:
      return VerifyJournal(options);
    case Verb::kArgoGenerate:
      return ArgoGenerate(options);
    case Verb::kArgoPreDelete:
      return ArgoPreDelete(options);
    case Verb::kNone:
      break;
  }
  return Exit::kUsage;
}

Outcome Dispatch(const std::filesystem::path& program, const std::vector<std::string>& words) {
  if (!words.empty() && words[0] == "__complete") return PrintCompletions(std::span(words).subspan(1));
  const auto parsed =
      ParseArguments(program.filename() == "kubectl-belay" ? "kubectl belay" : "belay", words);
  if (const auto* reply = std::get_if<Reply>(&parsed)) {
    Output(reply->exit == Exit::kDone ? stdout : stderr).Write(reply->text);
    return reply->exit;
  }
  const auto& [verb, options] = std::get<Invocation>(parsed);
  BELAY_RETURN_IF_ERROR(telemetry::ConfigureLogging(options.log_level, options.log_format));
  return Perform(verb, options);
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
