// The commands that change nothing.

#include "agent/api/reads.h"
#include "agent/base/status.h"
#include "agent/cli/commands.h"
#include "agent/cli/connection.h"
#include "agent/cli/listing.h"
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

// Show, for an answer that is not whole without the agent's journal.
Outcome ShowFromJournal(const Connection& connection, const Options& options, auto response,
                        const std::string& text) {
  if (connection.in_process()) response.set_notice(connection.JournalNotice());
  return Show(options, response, NoticeLine(response.notice()) + text);
}

absl::StatusOr<v1::ListReleasesResponse> List(Connection& connection, bool with_removed) {
  v1::ListReleasesRequest request;
  request.set_namespace_(connection.ns());
  for (const core::State state : core::kStates) {
    // An older agent does not know that state, and "removed" selects it too.
    if (with_removed && state != core::State::kLetGo) request.add_states(std::string(ToString(state)));
  }
  v1::ListReleasesResponse all;
  do {
    BELAY_ASSIGN_OR_RETURN(auto page, connection.Call(&Stub::ListReleases, request));
    for (v1::Release& release : *page.mutable_releases()) *all.add_releases() = std::move(release);
    all.set_notice(page.notice());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all;
}

// Prints a release whenever what would be printed of it changes.
class ReleaseFeed {
 public:
  explicit ReleaseFeed(const Options& options)
      : options_(options), table_(ReleaseHeader(options.global.all_namespaces)) {}

  absl::Status Add(const v1::Release& release) {
    if (!options_.name.empty() && release.name() != options_.name) return absl::OkStatus();
    const ReleaseKey key = {release.namespace_(), release.name()};
    const bool hidden = api::IsPast(release) && !options_.all && options_.name.empty();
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

absl::StatusOr<Listing> AskStatus(Connection& connection, const Options& options) {
  BELAY_ASSIGN_OR_RETURN(auto list, List(connection, options.all || !options.name.empty()));
  auto& releases = *list.mutable_releases();
  const auto is_other = [&](const v1::Release& each) {
    return !options.name.empty() && each.name() != options.name;
  };
  releases.erase(std::remove_if(releases.begin(), releases.end(), is_other), releases.end());
  if (connection.in_process()) list.set_notice(connection.NoticeIfSilent());
  Listing listing{.notice = list.notice()};
  const Style style = OutStyle();
  for (const v1::Release& release : releases) {
    listing.rows.push_back(ReleaseRow(release, options.global.all_namespaces));
    if (!release.problem().empty()) listing.notes += "\n" + RenderProblem(release, style);
  }
  listing.document = std::make_shared<v1::ListReleasesResponse>(std::move(list));
  return listing;
}

Outcome ShowStatus(const Options& options) {
  if (options.global.spans_contexts() || (options.name.empty() && !options.watch))
    return ShowListing(options, {"releases", ReleaseHeader(options.global.all_namespaces), AskStatus});
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  if (options.watch) return WatchStatus(connection, options);
  BELAY_ASSIGN_OR_RETURN(const auto found, CallAbout(connection, options, &Stub::GetRelease));
  return Show(options, found.release(),
              NoticeLine(connection.NoticeIfSilent()) + RenderRelease(found.release(), OutStyle()));
}

Outcome ShowHistory(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(const auto history, CallAbout(connection, options, &Stub::GetHistory));
  return ShowFromJournal(connection, options, history, RenderHistory(history));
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
  return ShowFromJournal(connection, options, diff,
                         heading + RenderChanges(diff.changes(), true, OutStyle()));
}

absl::StatusOr<Listing> AskCoverage(Connection& connection, const Options& options) {
  v1::GetCoverageRequest request;
  request.set_namespace_(connection.ns());
  BELAY_ASSIGN_OR_RETURN(auto coverage, connection.Call(&Stub::GetCoverage, request));
  Listing listing{
      .notes = RenderCoverageTotals(coverage.claims()) + RenderUnguarded(coverage.unguarded(), OutStyle()),
      .notice = connection.NoticeIfSilent()};
  for (const v1::ClaimCoverage& claim : coverage.claims())
    listing.rows.push_back(CoverageRow(claim, options.global.all_namespaces));
  listing.document = std::make_shared<v1::GetCoverageResponse>(std::move(coverage));
  return listing;
}

Outcome ShowCoverage(const Options& options) {
  return ShowListing(options, {"claims", CoverageHeader(options.global.all_namespaces), AskCoverage});
}

// One cluster's findings are no table, since their messages have several lines.
absl::StatusOr<Listing> AskDoctor(Connection& connection, const Options& options) {
  BELAY_ASSIGN_OR_RETURN(auto report, CallAbout(connection, options, &Stub::Diagnose));
  const auto* problem = FindBy(report.findings(), &v1::Finding::severity, v1::Finding::SEVERITY_PROBLEM);
  Listing listing{.exit = problem == nullptr ? Exit::kDone : Exit::kRefused};
  if (options.global.spans_contexts()) {
    listing.rows = Transformed(report.findings(), FindingRow);
  } else {
    listing.notes = RenderFindings(report.findings(), OutStyle());
  }
  listing.document = std::make_shared<v1::DiagnoseResponse>(std::move(report));
  return listing;
}

Outcome Doctor(const Options& options) {
  return ShowListing(options, {"findings", {"RESULT", "CHECK", "MESSAGE"}, AskDoctor});
}

absl::StatusOr<Listing> AskTrash(Connection& connection, const Options& options) {
  BELAY_ASSIGN_OR_RETURN(auto list, CallAbout(connection, options, &Stub::ListTrash));
  list.set_notice(connection.NoticeIfSilent());
  Listing listing{.notice = list.notice()};
  for (const v1::TrashedVolume& volume : list.volumes())
    listing.rows.push_back(TrashRow(volume, options.global.all_namespaces));
  listing.document = std::make_shared<v1::ListTrashResponse>(std::move(list));
  return listing;
}

absl::StatusOr<Listing> AskOperations(Connection& connection, const Options& options) {
  BELAY_ASSIGN_OR_RETURN(auto list, CallAbout(connection, options, &Stub::ListOperations));
  list.set_notice(connection.JournalNotice());
  Listing listing{.notice = list.notice()};
  for (const v1::Operation& each : list.operations())
    listing.rows.push_back(OperationRow(each, options.global.all_namespaces));
  listing.document = std::make_shared<v1::ListOperationsResponse>(std::move(list));
  return listing;
}

}  // namespace

Outcome ListTrash(const Options& options) {
  return ShowListing(options, {"volumes in the trash", TrashHeader(options.global.all_namespaces), AskTrash});
}

Outcome ListOperations(const Options& options) {
  return ShowListing(options, {"operations", OperationHeader(options.global.all_namespaces), AskOperations});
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
  status.Switch("-a,--all", options.all, "Include releases that were removed or let go");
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
