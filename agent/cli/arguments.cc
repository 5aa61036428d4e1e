#include "agent/cli/arguments.h"

#include <CLI/CLI.hpp>

#include "adapters/adapters.h"
#include "agent/base/status.h"
#include "agent/cli/chart.h"
#include "agent/cli/commands.h"
#include "agent/cli/contexts.h"
#include "agent/cli/get.h"
#include "agent/cli/terminal.h"

namespace belay::cli {
namespace {

using CLI::App;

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

void AddGlobalFlags(Subcommand root, GlobalOptions& global) {
  root.Text("--kubeconfig", global.kube.kubeconfig, "FILE", "In place of KUBECONFIG and ~/.kube/config");
  root.Text("--context", global.kube.context, "NAME", "The kubeconfig's context");
  AddContextFlags(root, global);
  root.Text("-n,--namespace", global.ns, "NAME", "The default is the context's")
      .Name(/*may_be_empty=*/true)
      .Short();
  root.Switch("-A,--all-namespaces", global.all_namespaces, "Look in every namespace");
  root.Choice("-o,--output", global.output, "json|yaml", "Print a document in place of text").Short();
  const Argument agent =
      root.Text("--agent", global.agent, "HOST:PORT", "Use this agent, and never work without it");
  root.Text("--agent-ca", global.agent_ca, "FILE", "Its CA; the default is the one in the cluster")
      .Needs(agent);
  const Argument as = root.Text("--as", global.as, "USER", "Act as this user").Name();
  root.Repeatable("--as-group", global.as_groups, "GROUP", "And as a member of this group").Needs(as);
  root.Text("--helm", global.helm, "PATH", "Helm 3 or 4, for the agent or for work without one")
      .FromEnvironment("BELAY_HELM");
  root.Number("--helm-memory", global.helm_memory_mib, 32, "The MiB that all running Helms may use together")
      .ShowDefault(std::to_string(global.helm_memory_mib));
}

class Grammar {
 public:
  explicit Grammar(const std::string& program)
      : root_("Guards Helm releases: one is removed only when someone asked, and then completely.", program) {
    root_.option_defaults()->take_last();
    root_.fallthrough()->require_subcommand(0, 1);
    root_.get_formatter()->column_width(38);
    root_.footer(
        fmt::format("Global flags, such as -n and -o, go before or after a command: {} --help lists them.\n"
                    "Exit status: 0 done, 1 error, 2 usage, 3 refused or blocked.",
                    program));
    const Subcommand top{&root_, &action_};
    top.Switch("--version", version_, "Print the version and the commit");
    AddGlobalFlags(top, options_.global);
    for (const auto add : {AddReading, AddGet, AddEvents, AddChanges, AddPermits, AddOperations, AddJournal,
                           adapters::AddCommands, AddAgent})
      add(top, options_);
    top.Add("completion", PrintCompletionScript, "Print a shell's completion script")
        .Choice("SHELL", options_.shell, "bash|zsh|fish", "The shell")
        .Required();
    top.Add("version", ShowVersion, "Print the version and the commit");
  }

  const App& root() const { return root_; }

  std::variant<Invocation, Reply> Parse(const std::vector<std::string>& words) {
    try {
      root_.parse(std::vector(words.rbegin(), words.rend()));
      if (version_) action_ = ShowVersion;
      if (!action_) return Reply{Exit::kUsage, root_.help()};
      CheckCombinations();
      return Invocation{action_, options_};
    } catch (const CLI::CallForHelp&) {
      return Reply{Exit::kDone, Innermost()->help(PathTo(Innermost()->get_parent()))};
    } catch (const CLI::ParseError& error) {
      // A word such as -x is the cause, not the missing name that it was meant to be.
      const std::vector<std::string> extras = root_.remaining(true);
      const auto extra = std::ranges::find_if(extras, [](const std::string& word) { return word != "--"; });
      const std::string cause = extra == extras.end() ? error.what()
                                : extra->starts_with('-')
                                    ? fmt::format("unknown flag {}; no name may start with a dash", *extra)
                                    : fmt::format("unexpected word \"{}\"", *extra);
      return Reply{Exit::kUsage,
                   fmt::format("Error: {}\nSee: {} --help\n", Printable(cause), PathTo(Innermost()))};
    }
  }

 private:
  const App* Innermost() const {
    const App* app = &root_;
    while (!app->get_subcommands().empty()) app = app->get_subcommands().front();
    return app;
  }

  static std::string PathTo(const App* app) {
    if (app == nullptr) return "";
    return app->get_parent() == nullptr ? app->get_name() : PathTo(app->get_parent()) + " " + app->get_name();
  }

  void CheckCombinations() const {
    if (version_ && Innermost() != &root_) throw CLI::ValidationError("this command has no --version flag");
    if (options_.global.all_namespaces && !options_.name.empty()) {
      throw CLI::ValidationError("-A", "one release is in one namespace; name it with -n");
    }
    const std::string command = PathTo(Innermost()).substr(root_.get_name().size());
    if (const std::string fault = ContextFlagsFault(command, options_); !fault.empty())
      throw CLI::ValidationError(fault);
    const ChangeOptions& change = options_.change;
    auto readers = std::ranges::count(change.values_files, "-") + (change.chart.password_stdin ? 1 : 0);
    for (const std::string& flag : change.set_file) {
      const absl::StatusOr<std::vector<FileAssignment>> assignments = ParseSetFile(flag);
      if (!assignments.ok()) throw CLI::ValidationError(Message(assignments.status()));
      for (const FileAssignment& each : *assignments) readers += std::ranges::count(each.files, "-");
    }
    if (readers > 1) {
      throw CLI::ValidationError(
          "standard input can be read only once, by -f -, --set-file KEY=- or --password-stdin");
    }
  }

  App root_;
  Options options_;
  Action action_;
  bool version_ = false;
};

}  // namespace

std::variant<Invocation, Reply> ParseArguments(const std::string& program,
                                               const std::vector<std::string>& words) {
  return Grammar(program).Parse(words);
}

Completion CompleteArguments(std::span<const std::string> words) {
  return Complete(Grammar("belay").root(), words);
}

}  // namespace belay::cli
