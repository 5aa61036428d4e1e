#include "agent/cli/render.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/time.h"
#include "agent/model/containers.h"

namespace belay::cli {
namespace {

std::string When(const google::protobuf::Timestamp& time) {
  return time.seconds() == 0 ? "-" : FormatTime(Time(Seconds(time.seconds())));
}

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::string Number(int revision) { return revision == 0 ? "-" : std::to_string(revision); }

std::string ChartName(const std::string& chart, const std::string& version) {
  return chart.empty() ? "-" : chart + "-" + version;
}

std::string Name(const v1::ObjectRef& ref) {
  return Printable(ref.kind() + " " + (ref.namespace_().empty() ? "" : ref.namespace_() + "/") + ref.name());
}

std::string EngineName(const v1::Engine& engine) {
  return engine.name().empty() ? "-" : fmt::format("{} ({})", engine.name(), engine.intent());
}

std::string StateName(const v1::Operation& operation) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::Operation::State_Name(operation.state()), "STATE_"));
}

// "label text", with the text's further lines under its first.
std::string Labelled(const std::string& label, std::string_view text, Color color, Style style) {
  const std::string indent(label.size() + 1, ' ');
  return style(color, label) + Indented(text, indent).substr(label.size());
}

std::string Section(std::string_view title, const std::string& body, Style style) {
  return body.empty() ? "" : "\n" + style(Color::kBold, title) + "\n" + body;
}

std::string ObjectList(const Repeated<v1::ObjectRef>& objects) {
  std::string out;
  for (const v1::ObjectRef& object : objects) out += "  " + Name(object) + "\n";
  return out;
}

std::string RemainingList(const Repeated<v1::TeardownReport::Remaining>& objects) {
  std::string out;
  for (const auto& each : objects)
    out += fmt::format("  {}: {}\n", Name(each.object()), Printable(each.why()));
  return out;
}

std::string DependentList(const Repeated<v1::DependentVolume>& volumes) {
  std::string out;
  int hidden = 0;
  for (const v1::DependentVolume& each : volumes) {
    if (each.volume().empty()) {
      ++hidden;
      continue;
    }
    out += "  " + (each.has_claim() ? Name(each.claim()) : "PersistentVolume " + Printable(each.volume()));
    if (each.has_release())
      out += " of release " + Printable(each.release().namespace_() + "/" + each.release().name());
    out += " (" + Printable(each.driver()) + ")\n";
  }
  return hidden == 0 ? out : out + "  " + Count(hidden, "volume") + " in namespaces that you may not read\n";
}

std::string FieldList(std::string_view label, const Repeated<v1::LiveField>& fields) {
  std::string out;
  for (const v1::LiveField& field : fields) {
    out += fmt::format("      {}: {}{}\n", label, Printable(field.path()),
                       field.manager().empty() ? "" : ", set by " + Printable(field.manager()));
  }
  return out;
}

std::string RenderDiff(const std::string& diff, Style style) {
  const std::vector<std::string> lines = absl::StrSplit(Indented(diff, ""), '\n', absl::SkipEmpty());
  std::string out;
  for (const std::string& line : lines) {
    Color color = Color::kNone;
    if (line[0] == '+') color = Color::kGreen;
    if (line[0] == '-') color = Color::kRed;
    if (line[0] == '@') color = Color::kCyan;
    out += "      " + style(color, line) + "\n";
  }
  return out;
}

std::pair<std::string_view, Color> Mark(v1::ObjectChange::Kind kind) {
  if (kind == v1::ObjectChange::KIND_ADDED) return {"+ add", Color::kGreen};
  if (kind == v1::ObjectChange::KIND_REMOVED) return {"- remove", Color::kRed};
  if (kind == v1::ObjectChange::KIND_KEPT) return {"= keep", Color::kCyan};
  return {"~ change", Color::kYellow};
}

std::pair<std::string_view, Color> Mark(v1::Finding::Severity severity) {
  if (severity == v1::Finding::SEVERITY_OK) return {"ok", Color::kGreen};
  if (severity == v1::Finding::SEVERITY_PROBLEM) return {"problem", Color::kRed};
  return {"warning", Color::kYellow};
}

std::vector<std::string> WithNamespace(bool wanted, const std::string& ns, std::vector<std::string> row) {
  if (wanted) row.insert(row.begin(), ns);
  return row;
}

}  // namespace

std::string Count(int count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::vector<std::string> ReleaseHeader(bool with_namespace) {
  return WithNamespace(with_namespace, "NAMESPACE",
                       {"NAME", "REVISION", "CHART", "STATUS", "LEVEL", "STATE", "ENGINE"});
}

std::vector<std::string> ReleaseRow(const v1::Release& release, bool with_namespace) {
  return WithNamespace(
      with_namespace, release.namespace_(),
      {release.name(), Number(release.revision()), ChartName(release.chart(), release.chart_version()),
       OrDash(release.status()), release.level(), release.state(), EngineName(release.engine())});
}

std::string RenderProblem(const v1::Release& release, Style style) {
  if (release.problem().empty()) return "";
  std::string out = fmt::format(
      "{} {}", style(Color::kYellow, Printable(release.namespace_() + "/" + release.name() + ":")),
      Indented(release.problem(), "  ").substr(2));
  if (!release.remedy().empty()) out += "  Run: " + style(Color::kBold, Printable(release.remedy())) + "\n";
  return out;
}

std::string RenderRelease(const v1::Release& release, Style style) {
  Table fields({"Name:", release.name()});
  fields.Add({"Namespace:", release.namespace_()});
  if (!release.target_namespace().empty()) fields.Add({"Target namespace:", release.target_namespace()});
  fields.Add({"State:", release.state()});
  fields.Add({"Level:", release.level()});
  fields.Add({"Revision:", Number(release.revision())});
  fields.Add({"Status:", OrDash(release.status())});
  fields.Add({"Chart:", ChartName(release.chart(), release.chart_version())});
  fields.Add({"App version:", OrDash(release.app_version())});
  fields.Add({"Updated:", When(release.update_time())});
  fields.Add({"Last good revision:", Number(release.last_good_revision())});
  if (const v1::Engine& engine = release.engine(); release.has_engine()) {
    fields.Add({"Engine:", EngineName(engine) + (engine.working() ? ", at work" : "")});
    fields.Add({"Engine's object:", OrDash(engine.source())});
    if (!engine.why().empty()) fields.Add({"Engine's reason:", engine.why()});
    if (!engine.chart_version().empty()) fields.Add({"Engine's version:", engine.chart_version()});
    if (engine.has_hold_time()) fields.Add({"Held since:", When(engine.hold_time())});
  }

  std::string permits;
  for (const v1::Permit& permit : release.permits()) {
    std::vector<std::string> covered = Transformed(permit.objects(), Name);
    if (covered.empty()) covered.emplace_back("the whole release");
    permits += fmt::format("  {}: {}, until {}{}\n", Printable(permit.name()), fmt::join(covered, ", "),
                           When(permit.expire_time()),
                           permit.reason().empty() ? "" : " (" + Printable(permit.reason()) + ")");
  }
  Table trash(TrashHeader(false));
  for (const v1::TrashedVolume& volume : release.trash()) trash.Add(TrashRow(volume, false));
  const std::string problem = RenderProblem(release, style);
  return fields.Take() + Section("Data objects:", ObjectList(release.data_objects()), style) +
         Section("Missing objects:", ObjectList(release.missing_objects()), style) +
         Section("Volumes that depend on it:", DependentList(release.dependent_volumes()), style) +
         Section("In the trash:", release.trash().empty() ? "" : Indented(trash.Take(), "  "), style) +
         Section("Permits:", permits, style) +
         Section("Left behind by an uninstall:", ObjectList(release.leftovers()), style) +
         (problem.empty() ? "" : "\n" + problem);
}

std::string RenderUnguarded(const Repeated<v1::Unguarded>& all, Style style) {
  std::string out;
  for (const v1::Unguarded& each : all)
    out += "  " +
           Printable(fmt::format("{} in namespace {}: {}", each.name(), each.namespace_(), each.why())) +
           "\n";
  return Section("belay cannot guard:", out, style);
}

std::vector<std::string> CoverageHeader(bool with_namespace) {
  return WithNamespace(with_namespace, "NAMESPACE", {"CLAIM", "SIZE", "RELEASE", "GUARDED", "TRASH", "WHY"});
}

std::vector<std::string> CoverageRow(const v1::ClaimCoverage& claim, bool with_namespace) {
  const v1::ReleaseRef& release = claim.release();
  const bool elsewhere = claim.has_release() && release.namespace_() != claim.namespace_();
  return WithNamespace(
      with_namespace, claim.namespace_(),
      {claim.name(), OrDash(claim.size()),
       OrDash((elsewhere ? release.namespace_() + "/" : "") + release.name()), claim.guarded() ? "yes" : "no",
       claim.trash() ? FormatDuration(Seconds(claim.keep_for().seconds())) : "no",
       claim.why() + (claim.trash() || !claim.has_release() ? "" : "; no trash: " + claim.why_no_trash())});
}

std::string RenderCoverageTotals(const Repeated<v1::ClaimCoverage>& claims) {
  if (claims.empty()) return "";
  return fmt::format("\nGuarded: {} of {}. The trash would catch {}.\n",
                     std::ranges::count(claims, true, &v1::ClaimCoverage::guarded),
                     Count(claims.size(), "claim"),
                     std::ranges::count(claims, true, &v1::ClaimCoverage::trash));
}

std::vector<std::string> TrashHeader(bool with_namespace) {
  return WithNamespace(with_namespace, "NAMESPACE",
                       {"RELEASE", "CLAIM", "SIZE", "VOLUME", "DELETED", "BY", "PERMITTED", "UNTIL"});
}

std::vector<std::string> TrashRow(const v1::TrashedVolume& volume, bool with_namespace) {
  const std::string& ns = volume.release().namespace_();
  const std::string claim =
      (volume.claim().namespace_() == ns ? "" : volume.claim().namespace_() + "/") + volume.claim().name();
  const std::string until =
      volume.has_expire_time() ? When(volume.expire_time()) : "no expiry: " + volume.why();
  return WithNamespace(with_namespace, ns,
                       {volume.release().name(), claim, volume.size(), volume.volume(),
                        When(volume.delete_time()), OrDash(volume.deleted_by()),
                        volume.permitted()            ? "yes"
                        : volume.deleted_by().empty() ? "-"
                                                      : "no",
                        until + (volume.held() ? " (only the hold keeps it)" : "")});
}

std::string RenderHistory(const v1::GetHistoryResponse& history) {
  Table revisions({"REVISION", "UPDATED", "STATUS", "RECORD", "GOOD", "CHART", "APP VERSION", "DESCRIPTION"});
  for (const v1::Revision& each : history.revisions()) {
    revisions.Add({Number(each.revision()), When(each.update_time()), OrDash(each.status()), each.presence(),
                   each.good() ? "yes" : "no", ChartName(each.chart(), each.chart_version()),
                   OrDash(each.app_version()), each.description()});
  }
  if (history.events().empty()) return revisions.Take();
  Table events({"TIME", "REVISION", "EVENT", "WHO", "WHAT"});
  for (const v1::Event& each : history.events()) {
    std::string what = each.why().empty() ? each.what() : each.what() + ": " + each.why();
    if (each.count() > 1)
      what += fmt::format(" ({} times, last at {})", each.count(), When(each.last_time()));
    // A hook's log has many lines, which go under the first.
    const std::vector<std::string> lines = absl::StrSplit(absl::StripTrailingAsciiWhitespace(what), '\n');
    events.Add({When(each.time()), Number(each.revision()), each.kind(), OrDash(each.who()), lines[0]});
    for (std::size_t i = 1; i < lines.size(); ++i) events.Add({"", "", "", "", lines[i]});
  }
  return revisions.Take() + "\n" + events.Take();
}

std::string RenderChanges(const Repeated<v1::ObjectChange>& changes, bool with_diffs, Style style) {
  std::string out;
  for (const v1::ObjectChange& change : changes) {
    auto [mark, color] = Mark(change.kind());
    if (change.adopted()) mark = "~ adopt";
    out += "  " + style(color, fmt::format("{:<8} {}", mark, Name(change.object())));
    if (change.data()) out += " " + style(Color::kBold, "[data]");
    if (change.has_instances()) out += " (" + Count(change.instances(), "instance") + ")";
    if (!change.why().empty()) out += ": " + Printable(change.why());
    out += "\n";
    out += FieldList("drift", change.drift()) + FieldList("conflict", change.conflicts());
    if (with_diffs) out += RenderDiff(change.diff(), style);
  }
  return out;
}

std::string RenderPlan(const v1::Plan& plan, bool with_diffs, Style style) {
  std::string out = style(Color::kBold, "Plan: " + Printable(plan.summary())) + "\n";
  int number = 0;
  for (const v1::Step& step : plan.steps()) {
    out += Labelled(fmt::format("{:>3}.", ++number), step.what(), Color::kNone, style);
    if (!step.why().empty()) out += Indented(step.why(), "       ");
  }
  out += Section("Changes:", RenderChanges(plan.changes(), with_diffs, style), style);
  if (!plan.warnings().empty()) out += "\n";
  for (const std::string& warning : plan.warnings())
    out += Labelled("Warning:", warning, Color::kYellow, style);
  return out;
}

std::string RenderProgress(const v1::Progress& progress) {
  return Labelled(When(progress.time()), progress.message(), Color::kNone, {});
}

std::string RenderTeardown(const v1::TeardownReport& report, Style style) {
  return Section("Gone:", ObjectList(report.gone()), style) +
         Section("Kept:", RemainingList(report.kept()), style) +
         Section("Blocked:", RemainingList(report.blocked()), style);
}

std::string RenderOperation(const v1::Operation& operation, Style style) {
  Table fields({"Operation:", operation.id()});
  fields.Add({"Release:", operation.namespace_() + "/" + operation.name()});
  fields.Add({"Kind:", operation.kind()});
  fields.Add({"User:", OrDash(operation.user())});
  fields.Add({"State:", StateName(operation)});
  fields.Add({"Created:", When(operation.create_time())});
  fields.Add({"Ended:", When(operation.end_time())});
  if (!operation.result().empty()) fields.Add({"Result:", operation.result()});
  std::string progress;
  for (const v1::Progress& line : operation.progress()) progress += RenderProgress(line);
  return fields.Take() + (operation.has_plan() ? "\n" + RenderPlan(operation.plan(), false, style) : "") +
         Section("Progress:", progress, style) + RenderTeardown(operation.teardown(), style) +
         Section("Failure:", operation.has_failure() ? Indented(operation.failure().message(), "  ") : "",
                 style);
}

std::vector<std::string> OperationHeader(bool with_namespace) {
  return WithNamespace(with_namespace, "NAMESPACE",
                       {"ID", "RELEASE", "KIND", "USER", "STATE", "CREATED", "RESULT"});
}

std::vector<std::string> OperationRow(const v1::Operation& operation, bool with_namespace) {
  const std::string& result = operation.has_failure() ? operation.failure().message() : operation.result();
  return WithNamespace(
      with_namespace, operation.namespace_(),
      {operation.id(), operation.name(), operation.kind(), OrDash(operation.user()), StateName(operation),
       When(operation.create_time()), result.substr(0, result.find('\n'))});
}

std::vector<std::string> FindingRow(const v1::Finding& finding) {
  return {std::string(Mark(finding.severity()).first), finding.check(), finding.message()};
}

std::string RenderFindings(const Repeated<v1::Finding>& findings, Style style) {
  std::size_t width = 0;
  for (const v1::Finding& finding : findings) width = std::max(width, Printable(finding.check()).size());
  std::string out;
  for (const v1::Finding& finding : findings) {
    const auto [mark, color] = Mark(finding.severity());
    out += Labelled(fmt::format("{:<9} {:<{}}  ", mark, Printable(finding.check()), width), finding.message(),
                    color, style);
  }
  return out;
}

}  // namespace belay::cli
