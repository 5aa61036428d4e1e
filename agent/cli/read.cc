// The commands that change nothing.

#include "agent/base/status.h"
#include "agent/cli/commands.h"
#include "agent/cli/connection.h"
#include "agent/cli/render.h"
#include "agent/cli/terminal.h"
#include "agent/core/diagnose.h"
#include "agent/model/containers.h"

namespace belay::cli {
namespace {

// Makes a call about the release that `options` name.
template <typename Request, typename Response>
absl::StatusOr<Response> CallAbout(Connection& connection, const Options& options,
                                   UnaryMethod<Request, Response> method, Request request = {}) {
  request.set_namespace_(connection.ns());
  request.set_name(options.name);
  return connection.Call(method, request);
}

Style OutStyle() { return Output(stdout).style(); }

Outcome NoneFound(std::string_view what, const std::string& ns) {
  Output(stderr).Write(
      fmt::format("No {} found{}.\n", what, ns.empty() ? "" : " in the namespace " + Printable(ns)));
  return Exit::kDone;
}

absl::StatusOr<v1::ListReleasesResponse> List(Connection& connection, bool with_removed) {
  v1::ListReleasesRequest request;
  request.set_namespace_(connection.ns());
  for (const core::State state : core::kStates) {
    if (with_removed) request.add_states(std::string(ToString(state)));
  }
  v1::ListReleasesResponse all;
  do {
    BELAY_ASSIGN_OR_RETURN(auto page, connection.Call(&Stub::ListReleases, request));
    for (v1::Release& release : *page.mutable_releases()) *all.add_releases() = std::move(release);
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all;
}

// Prints a release whenever what would be printed of it changes.
class ReleaseFeed {
 public:
  explicit ReleaseFeed(const Options& options)
      : options_(options), table_(ReleaseTable(options.global.all_namespaces)) {}

  absl::Status Add(const v1::Release& release) {
    if (!options_.name.empty() && release.name() != options_.name) return absl::OkStatus();
    const ReleaseKey key = {release.namespace_(), release.name()};
    const bool hidden = release.state() == "removed" && !options_.all && options_.name.empty();
    if (hidden && !shown_.contains(key)) return absl::OkStatus();
    const std::string& format = options_.global.output;
    if (!format.empty()) {
      BELAY_ASSIGN_OR_RETURN(const std::string document, Serialize(release, format));
      if (IsNews(key, document)) text_ += (format == "yaml" ? "---\n" : "") + document;
      return absl::OkStatus();
    }
    const std::vector<std::string> row = ReleaseRow(release, options_.global.all_namespaces);
    const std::string problem = RenderProblem(release, OutStyle());
    if (IsNews(key, fmt::format("{}\n{}", fmt::join(row, "\n"), problem))) {
      table_.Add(row);
      text_ += problem;
    }
    return absl::OkStatus();
  }

  absl::Status Flush() {
    return Print((options_.global.output.empty() ? table_.Take() : "") + std::exchange(text_, ""));
  }

 private:
  bool IsNews(const ReleaseKey& key, const std::string& text) {
    return std::exchange(shown_[key], text) != text;
  }

  const Options& options_;
  Table table_;
  std::string text_;
  std::map<ReleaseKey, std::string> shown_;
};

// The list comes first so that the columns fit it.
Outcome WatchStatus(Connection& connection, const Options& options) {
  ReleaseFeed feed(options);
  BELAY_ASSIGN_OR_RETURN(const auto list, List(connection, options.all));
  for (const v1::Release& release : list.releases()) BELAY_RETURN_IF_ERROR(feed.Add(release));
  BELAY_RETURN_IF_ERROR(feed.Flush());
  const auto show = [&](const v1::WatchReleasesResponse& response) {
    BELAY_RETURN_IF_ERROR(feed.Add(response.release()));
    return feed.Flush();
  };
  v1::WatchReleasesRequest request;
  request.set_namespace_(connection.ns());
  BELAY_RETURN_IF_ERROR(connection.Stream(&Stub::WatchReleases, request, show));
  return Exit::kDone;
}

Outcome ShowStatus(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  if (options.watch) return WatchStatus(connection, options);
  const Style style = OutStyle();
  if (!options.name.empty()) {
    BELAY_ASSIGN_OR_RETURN(const auto found, CallAbout(connection, options, &Stub::GetRelease));
    return Show(options, found.release(), RenderRelease(found.release(), style));
  }
  BELAY_ASSIGN_OR_RETURN(const auto list, List(connection, options.all));
  if (list.releases().empty() && options.global.output.empty()) return NoneFound("releases", connection.ns());
  Table table = ReleaseTable(options.global.all_namespaces);
  std::string problems;
  for (const v1::Release& release : list.releases()) {
    table.Add(ReleaseRow(release, options.global.all_namespaces));
    if (!release.problem().empty()) problems += "\n" + RenderProblem(release, style);
  }
  return Show(options, list, table.Take() + problems);
}

Outcome ShowHistory(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(const auto history, CallAbout(connection, options, &Stub::GetHistory));
  return Show(options, history, RenderHistory(history));
}

Outcome ShowDiff(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  v1::DiffRevisionsRequest request;
  request.set_from_revision(options.revision);
  request.set_to_revision(options.to_revision);
  request.set_show_secrets(options.show_secrets);
  BELAY_ASSIGN_OR_RETURN(const auto diff, CallAbout(connection, options, &Stub::DiffRevisions, request));
  const std::string heading =
      fmt::format("From revision {} to {}:{}\n", diff.from_revision(), diff.to_revision(),
                  diff.changes().empty() ? " no object differs." : "");
  return Show(options, diff, heading + RenderChanges(diff.changes(), true, OutStyle()));
}

Outcome ShowCoverage(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  v1::GetCoverageRequest request;
  request.set_namespace_(connection.ns());
  BELAY_ASSIGN_OR_RETURN(const auto coverage, connection.Call(&Stub::GetCoverage, request));
  const std::string text =
      (coverage.claims().empty() ? "" : RenderCoverage(coverage.claims(), options.global.all_namespaces)) +
      RenderUnguarded(coverage.unguarded(), OutStyle());
  if (text.empty() && options.global.output.empty()) return NoneFound("claims", connection.ns());
  return Show(options, coverage, text);
}

Outcome Doctor(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(const auto report, CallAbout(connection, options, &Stub::Diagnose));
  BELAY_RETURN_IF_ERROR(Show(options, report, RenderFindings(report.findings(), OutStyle())).status());
  const auto* problem = FindBy(report.findings(), &v1::Finding::severity, v1::Finding::SEVERITY_PROBLEM);
  return problem == nullptr ? Exit::kDone : Exit::kRefused;
}

}  // namespace

Outcome ListTrash(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(const auto list, CallAbout(connection, options, &Stub::ListTrash));
  if (list.volumes().empty() && options.global.output.empty())
    return NoneFound("volumes in the trash", connection.ns());
  return Show(options, list, RenderTrash(list.volumes(), options.global.all_namespaces));
}

Outcome ListOperations(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(const auto list, CallAbout(connection, options, &Stub::ListOperations));
  if (list.operations().empty() && options.global.output.empty())
    return NoneFound("operations", connection.ns());
  return Show(options, list, RenderOperations(list.operations(), options.global.all_namespaces));
}

Outcome ShowOperation(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  v1::GetOperationRequest request;
  request.set_id(options.operation_id);
  BELAY_ASSIGN_OR_RETURN(const auto found, connection.Call(&Stub::GetOperation, request));
  return Show(options, found.operation(), RenderOperation(found.operation(), OutStyle()));
}

absl::StatusOr<std::vector<std::string>> ReleaseNames(const GlobalOptions& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  BELAY_ASSIGN_OR_RETURN(const auto list, List(connection, true));
  return Transformed(list.releases(), &v1::Release::name);
}

void AddReading(Subcommand root, Options& options) {
  const Subcommand status =
      root.Add("status", ShowStatus, "List releases, with what is wrong and what mends it");
  status.Release(options);
  status.Switch("-a,--all", options.all, "Include removed releases");
  status.Switch("-w,--watch", options.watch, "Go on printing releases as they change");
  root.Add("history", ShowHistory, "Show a release's journaled revisions and events")
      .Release(options)
      .Required();
  const Subcommand diff = root.Add("diff", ShowDiff, "Compare the manifests of two revisions");
  diff.Release(options).Required();
  diff.Number("FROM", options.revision, 1, "A revision").Required();
  diff.Number("TO", options.to_revision, 1, "Another; the default is the newest");
  diff.Switch("--show-secrets", options.show_secrets, "Do not redact the values in Secrets");
  root.Add("coverage", ShowCoverage, "List claims, with their release and whether they are guarded");

  root.Add("doctor", Doctor, "Check access, versions, the guard, the journal and what blocks a deletion")
      .Release(options);
}

}  // namespace belay::cli
