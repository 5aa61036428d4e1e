#include "agent/cli/contexts.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <future>
#include <thread>

#include "agent/base/time.h"
#include "agent/cli/render.h"
#include "agent/kube/credentials.h"
#include "agent/model/containers.h"

namespace belay::cli {
namespace {

// Each takes a thread and two or three sockets, and the usual limit of open files is 1,024.
constexpr std::size_t kMostContextsAtOnce = 128;

struct ContextAnswer {
  std::string context;
  absl::StatusOr<Listing> listing;
};

std::vector<std::string> NamedContexts(const GlobalOptions& global) {
  std::vector<std::string> names;
  for (const std::string& list : global.contexts) {
    const std::vector<std::string> words =
        absl::StrSplit(list, absl::ByAnyChar(",\n"), absl::SkipWhitespace());
    for (std::string name : words) {
      absl::StripAsciiWhitespace(&name);
      if (!Contains(names, name)) names.push_back(std::move(name));
    }
  }
  return names;
}

struct ContextQuestion {
  Clock::time_point deadline;
  std::shared_future<absl::StatusOr<Listing>> answer;
};

// Nothing ends a credential plugin or a handshake in good time, so the thread is left to the process's exit.
ContextQuestion BeginToAsk(kube::Config config, const Options& options, const Lister& lister) {
  // Many plugins cannot share one terminal.
  if (config.exec && config.exec->interactive_mode != "Always") config.exec->interactive_mode = "Never";
  std::promise<absl::StatusOr<Listing>> promise;
  ContextQuestion question{Clock::now() + options.global.context_timeout, promise.get_future()};
  std::thread([promise = std::move(promise), config = std::move(config), options,
               ask = lister.ask]() mutable {
    absl::StatusOr<Connection> connection = Connection::Open(std::move(config), options.global);
    if (!connection.ok()) return promise.set_value(connection.status());
    absl::StatusOr<Listing> listing = ask(*connection, options);
    // Among many clusters, one with no agent must not look like the others.
    if (listing.ok() && connection->in_process()) listing->notice = connection->JournalNotice();
    promise.set_value(std::move(listing));
  }).detach();
  return question;
}

absl::StatusOr<std::vector<ContextAnswer>> AskContexts(const Options& options, const Lister& lister) {
  const GlobalOptions& global = options.global;
  BELAY_ASSIGN_OR_RETURN(auto contexts, kube::LoadContexts(global.kube.kubeconfig, NamedContexts(global)));
  // Many tools write a context for each namespace, and those that would get the same answer share a question.
  std::map<std::string, ContextQuestion> questions;
  const auto question_for = [&](kube::Config config) -> const ContextQuestion& {
    if (global.all_namespaces || !global.ns.empty()) config.ns = global.ns;
    const auto [entry, is_new] = questions.try_emplace(kube::AccessKey(config));
    if (is_new) entry->second = BeginToAsk(std::move(config), options, lister);
    return entry->second;
  };
  std::vector<const ContextQuestion*> asked;  // Null for a context that cannot be used.
  std::vector<ContextAnswer> answers;
  for (const auto& [name, config] : contexts) {
    while (asked.size() < std::min(contexts.size(), answers.size() + kMostContextsAtOnce)) {
      const absl::StatusOr<kube::Config>& next = contexts[asked.size()].second;
      asked.push_back(next.ok() ? &question_for(*next) : nullptr);
    }
    const ContextQuestion* question = asked[answers.size()];
    if (question == nullptr) {
      answers.push_back({name, config.status()});
    } else if (question->answer.wait_until(question->deadline) == std::future_status::ready) {
      answers.push_back({name, question->answer.get()});
    } else {
      answers.push_back({name, Unavailable("no answer within {} (--context-timeout)",
                                           FormatDuration(global.context_timeout))});
    }
  }
  return answers;
}

absl::StatusOr<std::string> ContextsDocument(const std::vector<ContextAnswer>& answers,
                                             std::string_view format) {
  nlohmann::ordered_json document;
  for (const auto& [context, listing] : answers) {
    nlohmann::ordered_json& entry = document["contexts"].emplace_back();
    entry["context"] = context;
    entry["error"] = listing.ok() ? "" : Printable(Message(listing.status()));
    if (!listing.ok()) continue;
    BELAY_ASSIGN_OR_RETURN(const nlohmann::ordered_json response, ToDocument(*listing->document));
    entry.update(response);
    entry["notice"] = listing->notice;
  }
  return Serialize(document, format);
}

std::string ContextsTable(std::vector<ContextAnswer> answers, const Lister& lister) {
  const Style style = Output(stdout).style();
  std::vector<Row> rows;
  std::vector<Row> failures;
  std::string notes;
  int without_rows = 0;
  for (auto& [context, listing] : answers) {
    if (!listing.ok()) {
      failures.push_back({context, "Error: " + Message(listing.status())});
      continue;
    }
    without_rows += listing->rows.empty() ? 1 : 0;
    for (Row& row : listing->rows) {
      row.insert(row.begin(), context);
      rows.push_back(std::move(row));
    }
    const std::vector<std::string> lines =
        absl::StrSplit(Printable(listing->notice) + "\n" + listing->notes, '\n', absl::SkipEmpty());
    for (const std::string& line : lines)
      notes += fmt::format(
          "{}{}\n", line.starts_with(' ') ? "" : style(Color::kBold, "[" + Printable(context) + "] "), line);
  }
  if (lister.by_time)
    std::ranges::stable_sort(rows, {}, [](const Row& row) -> const std::string& { return row[1]; });
  Row header = lister.header;
  header.insert(header.begin(), "CONTEXT");
  Table table(std::move(header));
  for (std::vector<Row>* part : {&rows, &failures}) {
    for (Row& row : *part) table.Add(std::move(row));
  }
  return fmt::format(
      "{}{}\n{} of {} answered{}.\n", table.Take(), notes.empty() ? "" : "\n" + notes,
      answers.size() - failures.size(), Count(static_cast<int>(answers.size()), "context"),
      without_rows == 0 ? "" : fmt::format(", {} of them with no {}", without_rows, lister.what));
}

}  // namespace

void AddContextFlags(Subcommand root, GlobalOptions& global) {
  root.Repeatable("--contexts", global.contexts, "A,B", "Ask these contexts at once, and print one table")
      .Utf8();
  root.Switch("--all-contexts", global.all_contexts, "The same for every context of the kubeconfig");
  root.Duration("--context-timeout", global.context_timeout, "How long each of them may take")
      .ShowDefault("15s");
}

std::string ContextFlagsFault(std::string_view command, const Options& options) {
  constexpr auto kListing = std::to_array<std::string_view>(
      {" status", " coverage", " trash", " trash list", " permits", " permits list", " events", " doctor"});
  const GlobalOptions& global = options.global;
  if (!global.spans_contexts()) return "";
  if (!Contains(kListing, command))
    return "only status, coverage, trash, permits, events and doctor can ask several contexts; name one with "
           "--context";
  if (!global.kube.context.empty() || !global.agent.empty() ||
      (global.all_contexts && !global.contexts.empty()))
    return "give only one of --context, --contexts, --all-contexts and --agent";
  if (options.watch) return "--watch follows one cluster; name it with --context";
  return !global.all_contexts && NamedContexts(global).empty() ? "--contexts names no context" : "";
}

Outcome ShowAcrossContexts(const Options& options, const Lister& lister) {
  BELAY_ASSIGN_OR_RETURN(std::vector<ContextAnswer> answers, AskContexts(options, lister));
  Exit exit = Exit::kDone;
  for (const auto& [context, listing] : answers) {
    if (exit != Exit::kError) exit = listing.ok() ? std::max(exit, listing->exit) : Exit::kError;
  }
  const std::string& format = options.global.output;
  BELAY_ASSIGN_OR_RETURN(const std::string text, format.empty() ? ContextsTable(std::move(answers), lister)
                                                                : ContextsDocument(answers, format));
  BELAY_RETURN_IF_ERROR(Print(text));
  return exit;
}

}  // namespace belay::cli
