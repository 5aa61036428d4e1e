#include "agent/cli/arguments.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "agent/base/status.h"
#include "agent/cli/terminal.h"

namespace belay::cli {
namespace {

using CLI::App;
using CLI::Option;

constexpr const char* kRelease = "NAME";

// `problem` returns what is wrong with a value, or nothing.
Option* Checked(Option* option, const std::function<std::string(const std::string&)>& problem) {
  return option->check(problem);
}

Option* Text(App* app, const std::string& name, std::string& value, const std::string& type,
             const std::string& help) {
  return app->add_option(name, value, help)->type_name(type);
}

// kubectl and Helm also accept -n=VALUE.
Option* Short(Option* option) {
  return option->transform(
      [](const std::string& value) { return value.substr(value.starts_with('=') ? 1 : 0); });
}

// Help and completion both take the choices from the type's name.
Option* Choice(App* app, const std::string& name, std::string& value, const std::string& choices,
               const std::string& help) {
  return Checked(Text(app, name, value, choices, help), [choices](const std::string& word) {
    const std::vector<std::string> words = absl::StrSplit(choices, '|');
    return std::ranges::count(words, word) > 0 ? "" : fmt::format("\"{}\" is not one of {}", word, choices);
  });
}

// Takes one word each time, whole: commas and brackets are for whoever reads it.
Option* Repeatable(App* app, const std::string& name, std::vector<std::string>& values,
                   const std::string& type, const std::string& help) {
  return app->add_option(name, values, help)->type_name(type)->allow_extra_args(false)->take_all();
}

Option* Number(App* app, const std::string& name, int& value, int least, const std::string& help) {
  const auto store = [&value, least, name](const std::string& word) {
    if (!absl::SimpleAtoi(word, &value) || value < least) {
      throw CLI::ValidationError(name, fmt::format("\"{}\" is not a whole number from {} up", word, least));
    }
  };
  return app->add_option_function<std::string>(name, store, help)->type_name("N");
}

template <typename T>
T ValueOf(const absl::StatusOr<T>& parsed, const std::string& flag) {
  if (!parsed.ok()) throw CLI::ValidationError(flag, Message(parsed.status()));
  return *parsed;
}

void Duration(App* app, const std::string& name, Seconds& value, const std::string& help) {
  const auto store = [&value, name](const std::string& word) { value = ValueOf(ParseDuration(word), name); };
  app->add_option_function<std::string>(name, store, help)->type_name("DURATION");
}

std::string NotUtf8(const std::string& word) { return IsUtf8(word) ? "" : "the text is not UTF-8"; }

std::string NotAName(const std::string& word) {
  if (word.empty()) return "a name cannot be empty";
  return word.starts_with('-') ? fmt::format("\"{}\" starts with a dash, which no name may", word)
                               : NotUtf8(word);
}

std::vector<std::string> ChoicesOf(const Option& option) {
  if (option.get_type_name().find('|') == std::string::npos) return {};
  return absl::StrSplit(option.get_type_name(), '|');
}

CommandTree Describe(const App& app) {
  CommandTree tree = {.name = app.get_name()};
  for (const Option* option : app.get_options()) {
    if (option->get_positional()) {
      tree.takes_release |= option->get_name() == kRelease;
      tree.choices = ChoicesOf(*option);
      continue;
    }
    Flag& flag = tree.flags.emplace_back(
        Flag{.takes_value = option->get_items_expected_min() > 0, .choices = ChoicesOf(*option)});
    for (const std::string& name : option->get_lnames()) flag.names.push_back("--" + name);
    for (const std::string& name : option->get_snames()) flag.names.push_back("-" + name);
  }
  for (const App* command : app.get_subcommands({})) tree.subcommands.push_back(Describe(*command));
  return tree;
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
    AddGlobalFlags();
    AddReading();
    AddApplyAndRollback();
    AddOtherChanges();
    AddOperations();
    AddJournal();
    AddArgo();
    AddAgent();
    Choice(Add(&root_, "completion", Verb::kCompletion, "Print a shell's completion script"), "SHELL",
           options_.shell, "bash|zsh|fish", "The shell")
        ->required();
    Add(&root_, "version", Verb::kVersion, "Print the version and the commit");
  }

  const App& root() const { return root_; }

  std::variant<Invocation, Reply> Parse(const std::vector<std::string>& words) {
    try {
      root_.parse(std::vector(words.rbegin(), words.rend()));
      const Verb verb = version_ ? Verb::kVersion : verbs_[Innermost()];
      if (verb == Verb::kNone) return Reply{Exit::kUsage, root_.help()};
      CheckCombinations();
      options_.agent.audit = mode_ == "audit";
      if (verb == Verb::kAgent) options_.log_level = agent_log_level_;
      return Invocation{verb, options_};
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
    const ChangeOptions& change = options_.change;
    if (std::ranges::count(change.values_files, "-") + (change.chart.password_stdin ? 1 : 0) > 1) {
      throw CLI::ValidationError("standard input can be read only once, by -f - or by --password-stdin");
    }
  }

  App* Add(App* parent, const std::string& name, Verb verb, const std::string& help) {
    App* command = parent->add_subcommand(name, help);
    verbs_[command] = verb;
    return command;
  }

  Option* Release(App* command) {
    return Checked(Text(command, kRelease, options_.name, "", "The release"), NotAName);
  }

  void Confirmation(App* command) {
    command->add_flag("-y,--yes", options_.change.yes, "Do not ask");
    command->add_flag("--dry-run", options_.change.dry_run, "Stop after the plan");
  }

  App* AddChange(const std::string& name, Verb verb, const std::string& help) {
    App* command = Add(&root_, name, verb, help);
    Release(command)->required();
    Confirmation(command);
    Checked(Text(command, "--idempotency-key", options_.change.idempotency_key, "KEY",
                 "A repeat with this key follows the first operation"),
            NotUtf8);
    return command;
  }

  void Reason(App* command) {
    Checked(Text(command, "--reason", options_.change.reason, "TEXT", "Why, for the journal"), NotUtf8);
  }

  void WriterGone(App* command) {
    command->add_flag("--writer-gone", options_.change.writer_gone,
                      "Vouch that no Helm is at work on the release");
  }

  void Objects(App* command, const std::string& name, const std::string& help) {
    const auto store = [this, name](const std::vector<std::string>& words) {
      for (const std::string& word : words)
        options_.change.objects.push_back(ValueOf(ParseObject(word), name));
    };
    Checked(command->add_option_function<std::vector<std::string>>(name, store, help), NotUtf8)
        ->type_name("KIND/[NS/]NAME")
        ->allow_extra_args(false)
        ->take_all();
  }

  void AddGlobalFlags() {
    GlobalOptions& global = options_.global;
    root_.add_flag("--version", version_, "Print the version and the commit");
    Text(&root_, "--kubeconfig", global.kube.kubeconfig, "FILE", "In place of KUBECONFIG and ~/.kube/config");
    Text(&root_, "--context", global.kube.context, "NAME", "The kubeconfig's context");
    Short(Checked(Text(&root_, "-n,--namespace", global.ns, "NAME", "The default is the context's"),
                  [](const std::string& word) { return word.empty() ? "" : NotAName(word); }));
    root_.add_flag("-A,--all-namespaces", global.all_namespaces, "Look in every namespace");
    Short(Choice(&root_, "-o,--output", global.output, "json|yaml", "Print a document in place of text"));
    Option* agent =
        Text(&root_, "--agent", global.agent, "HOST:PORT", "Use this agent, and never work without it");
    Text(&root_, "--agent-ca", global.agent_ca, "FILE", "Its CA; the default is the one in the cluster")
        ->needs(agent);
    Option* as = Text(&root_, "--as", global.as, "USER", "Act as this user");
    Checked(as, NotAName);
    Repeatable(&root_, "--as-group", global.as_groups, "GROUP", "And as a member of this group")->needs(as);
    Text(&root_, "--helm", global.helm, "PATH", "Helm 3 or 4, for the agent or for work without one")
        ->envname("BELAY_HELM");
  }

  void AddReading() {
    App* status = Add(&root_, "status", Verb::kStatus, "List releases, with what is wrong and what mends it");
    Release(status);
    status->add_flag("-a,--all", options_.all, "Include removed releases");
    status->add_flag("-w,--watch", options_.watch, "Go on printing releases as they change");
    Release(Add(&root_, "history", Verb::kHistory, "Show a release's journaled revisions and events"))
        ->required();
    App* diff = Add(&root_, "diff", Verb::kDiff, "Compare the manifests of two revisions");
    Release(diff)->required();
    Number(diff, "FROM", options_.revision, 1, "A revision")->required();
    Number(diff, "TO", options_.to_revision, 1, "Another; the default is the newest");
    diff->add_flag("--show-secrets", options_.show_secrets, "Do not redact the values in Secrets");
    Release(Add(&root_, "doctor", Verb::kDoctor,
                "Check access, versions, the guard, the journal and what blocks a deletion"));
  }

  void AddApplyAndRollback() {
    ChangeOptions& change = options_.change;
    ChartOptions& chart = change.chart;
    App* apply = AddChange("apply", Verb::kApply, "Install or upgrade a release; no failure uninstalls it");
    Checked(
        Text(apply, "CHART", chart.chart, "", "A folder, a .tgz, oci://..., REPO/NAME, or a name in --repo"),
        NotAName)
        ->required();
    Short(
        Repeatable(apply, "-f,--values", change.values_files, "FILE", "A values file; - is standard input"));
    Checked(Repeatable(apply, "--set", change.set, "KEY=VALUE", "As in Helm"), NotUtf8);
    Checked(Repeatable(apply, "--set-string", change.set_string, "KEY=VALUE", "As in Helm"), NotUtf8);
    Checked(Text(apply, "--version", chart.version, "VERSION",
                 "The chart's version or a range; the default is the newest"),
            NotUtf8);
    Checked(Text(apply, "--repo", chart.repo, "URL", "The chart's repository"), NotUtf8);
    Option* username = Text(apply, "--username", chart.username, "USER", "For the repository or registry");
    apply->add_flag("--password-stdin", chart.password_stdin, "Read its password from standard input")
        ->needs(username);
    Text(apply, "--ca-file", chart.ca_file, "FILE", "Certificates to trust for the repository or registry");
    apply->add_flag("--plain-http", chart.plain_http, "The registry has no TLS");
    apply->add_flag("--create-namespace", change.create_namespace, "Create the namespace if it is absent");
    apply->add_flag("--rollback-on-failure", change.rollback_on_failure,
                    "After a failed upgrade, return to the last good revision");
    Number(apply, "--history-max", change.history_max, 1, "How many records Helm keeps (default 10)");

    App* rollback =
        AddChange("rollback", Verb::kRollback, "Return to a good revision, even one that Helm has pruned");
    Number(rollback, "REVISION", options_.revision, 0, "The default is the last good one before the newest");
    for (App* command : {apply, rollback}) {
      command->add_flag("--wait", change.wait, "Wait until the workloads are ready");
      Duration(command, "--timeout", change.timeout, "For each hook, and for the wait (default 5m)");
      command->add_flag("--allow-app-version-change", change.allow_app_version_change,
                        "Let a rollback cross app versions");
      WriterGone(command);
    }
  }

  void AddOtherChanges() {
    ChangeOptions& change = options_.change;
    WriterGone(AddChange("recover", Verb::kRecover, "Make a stuck release upgradable"));

    App* permit = AddChange("permit", Verb::kPermit,
                            "Allow an uninstall, or the deletion of some data objects, for a while");
    Duration(permit, "--for", change.permit_for, "How long, up to 30d (default 10m)");
    Objects(permit, "--object", "Cover only this object, not the whole release");
    Reason(permit);

    Reason(AddChange("let-go", Verb::kLetGo, "Remove Helm's records and leave the objects running"));

    App* remove = AddChange("delete", Verb::kDelete, "Remove a release completely, in a safe order");
    remove->add_flag("--skip-unrunnable-hooks", change.skip_unrunnable_hooks,
                     "Go on without a hook that cannot run");
    remove->add_flag("--abandon-blocked", change.abandon_blocked,
                     "Finish past an object whose controller cannot run");
    remove->add_flag("--crds", change.crds, "Also delete its CRDs, when no one else uses them");
    remove->add_flag("--namespaces", change.namespaces,
                     "Also delete its namespaces, when no one else uses them");
    Duration(remove, "--timeout", change.timeout, "For the whole delete (default 5m)");
    Objects(remove, "--confirm", "Also delete this object, which the plan keeps until it is confirmed");
    Reason(remove);
  }

  void AddOperations() {
    App* operations =
        Add(&root_, "operations", Verb::kListOperations, "List, show, follow or cancel operations");
    Release(Add(operations, "list", Verb::kListOperations, "List operations, newest first (the default)"));
    for (App* command :
         {Add(operations, "get", Verb::kGetOperation, "Show an operation with its plan and progress"),
          Add(operations, "watch", Verb::kWatchOperation, "Follow an operation to its end"),
          Add(operations, "cancel", Verb::kCancelOperation, "Ask an operation to stop; nothing is undone")}) {
      Checked(Text(command, "ID", options_.operation_id, "", "The operation"), NotAName)->required();
    }
  }

  void AddArgo() {
    ArgoOptions& flags = options_.argocd;
    App* argocd = Add(&root_, "argocd", Verb::kNone, "The parts of belay that Argo CD runs");
    App* generate =
        Add(argocd, "generate", Verb::kArgoGenerate,
            "Render this folder as a config-management plugin; with --agent, refuse to drop data");
    Text(generate, "--kustomize", flags.kustomize, "PATH", "The program")->envname("BELAY_KUSTOMIZE");
    Choice(generate, "--if-unreachable", flags.if_unreachable, "fail|render", "When --agent does not answer")
        ->default_str(flags.if_unreachable);
    App* hook = Add(argocd, "pre-delete", Verb::kArgoPreDelete,
                    "From a PreDelete hook: have the agent remove the Application's objects in order");
    Checked(Text(hook, "APPLICATION", flags.tracking_id, "",
                 "Its name; NAMESPACE_NAME outside the namespace of Argo CD"),
            NotAName)
        ->required();
    Duration(hook, "--timeout", options_.change.timeout, "How long to wait (default 5m)");
    for (App* command : {generate, hook}) ArgoNamespace(command);
  }

  void ArgoNamespace(App* command) {
    std::string& ns = options_.agent.engines.argocd_namespace;
    Checked(Text(command, "--argocd-namespace", ns, "NAME", "Where Argo CD runs"), NotAName)->default_str(ns);
  }

  void AddJournal() {
    JournalOptions& flags = options_.journal;
    App* journal = Add(&root_, "journal", Verb::kNone, "Export, import or verify the journal");
    App* save = Add(journal, "export", Verb::kExportJournal, "Write the journal out, NOT encrypted");
    Text(save, "--output", flags.file, "FILE", "Made with mode 0600; the default is standard output");
    App* load = Add(journal, "import", Verb::kImportJournal, "Add what an export has and the journal lacks");
    Text(load, "FILE", flags.file, "", "An export; - is standard input")->required();
    Confirmation(load);
    for (App* command : {save, load, Add(journal, "verify", Verb::kVerifyJournal, "Check every entry")}) {
      Option* folder = Text(command, "--state-dir", flags.state_dir, "DIR",
                            "Work on this folder's files, with no cluster");
      Text(command, "--journal-key-file", flags.key_file, "FILE", "Its key, if that is elsewhere")
          ->needs(folder);
    }
  }

  void AddAgent() {
    daemon::Options& flags = options_.agent;
    App* agent = Add(&root_, "agent", Verb::kAgent, "Run the cluster's agent");
    agent->add_option("--state-dir", flags.state_dir, "Holds the journal")->type_name("DIR")->required();
    agent->add_option("--journal-key-file", flags.journal_key_file, "The default is in --state-dir")
        ->type_name("FILE");
    Number(agent, "--keep-revisions", flags.keep_revisions, 1, "Journaled revisions for each release")
        ->default_str(std::to_string(flags.keep_revisions));
    Choice(agent, "--mode", mode_, "enforce|audit", "audit only reports refusals and repairs")
        ->default_str(mode_);
    Text(agent, "--webhook-url", flags.webhook_url, "URL",
         "Where the API server reaches an agent outside the cluster");
    Text(agent, "--webhook-service", flags.webhook_service, "NS/NAME", "Otherwise, its Service")
        ->default_str(flags.webhook_service);
    agent->add_flag("--tunnel", flags.tunnel,
                    "Let clients in through the API server's proxy to that Service");
    Text(agent, "--owner-cluster-role", flags.owner_cluster_role, "NAME",
         "Deleting it removes the guard; the default is the namespace belay-system");
    Text(agent, "--webhook-listen", flags.webhook_listen, "ADDR",
         "The default is the URL's host and port, or :8443");
    Text(agent, "--grpc-listen", flags.grpc_listen, "ADDR", "For the API")->default_str(flags.grpc_listen);
    Text(agent, "--grpc-advertise", flags.grpc_advertise, "ADDR", "What clients dial, if not --grpc-listen");
    Text(agent, "--metrics-listen", flags.metrics_listen, "ADDR", "For /metrics, /healthz and /readyz")
        ->default_str(flags.metrics_listen);
    Duration(agent, "--certificate-lifetime", flags.certificate_lifetime,
             "Of the agent's certificate (default 90d)");
    Repeatable(agent, "--fleet-namespace", flags.engines.fleet_namespaces, "NAME",
               "Where a Fleet agent runs (default cattle-fleet-system and cattle-fleet-local-system)");
    Option* sveltos = Text(agent, "--sveltos-cluster", flags.engines.sveltos_cluster, "sveltos|capi/NS/NAME",
                           "Guard this managed cluster, from Sveltos's management cluster");
    Text(agent, "--sveltos-kubeconfig", flags.engines.sveltos_kubeconfig, "FILE",
         "The management cluster's, for an agent that is in the managed one")
        ->needs(sveltos);
    ArgoNamespace(agent);
    Option* cluster = Repeatable(agent, "--argocd-cluster", flags.engines.argocd_clusters, "NAME_OR_URL",
                                 "What Applications call this cluster (default in-cluster, and its URL)");
    Text(agent, "--argocd-kubeconfig", flags.engines.argocd_kubeconfig, "FILE",
         "The hub's, when Argo CD runs in another cluster")
        ->needs(cluster);
    Choice(agent, "--log-level", agent_log_level_, "debug|info|warn|error", "The least that is logged")
        ->default_str(agent_log_level_);
    Choice(agent, "--log-format", options_.log_format, "text|json", "Logs go to standard error")
        ->default_str(options_.log_format);
  }

  App root_;
  Options options_;
  std::map<const App*, Verb> verbs_;
  bool version_ = false;
  std::string mode_ = "enforce";
  std::string agent_log_level_ = "info";
};

}  // namespace

std::variant<Invocation, Reply> ParseArguments(const std::string& program,
                                               const std::vector<std::string>& words) {
  return Grammar(program).Parse(words);
}

CommandTree DescribeCommands() { return Describe(Grammar("belay").root()); }

}  // namespace belay::cli
