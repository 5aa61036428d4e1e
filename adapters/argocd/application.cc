#include "adapters/argocd/application.h"

#include "adapters/argocd/marks.h"
#include "agent/base/text.h"

namespace belay::adapters::argocd {
namespace {

constexpr std::size_t kMaxListed = 20'000;
constexpr std::size_t kMaxTextBytes = 300;
constexpr std::size_t kCommitDigits = 40;
constexpr std::size_t kShortCommitDigits = 8;

std::string Start(std::string_view text) { return Truncate(text, kMaxTextBytes); }

std::vector<std::string> RevisionsOf(const json& holder) {
  std::vector<std::string> revisions = Texts(holder, "/revisions");
  return revisions.empty() ? std::vector{Text(holder, "/revision")} : revisions;
}

std::string Shorten(std::vector<std::string> revisions) {
  for (std::string& revision : revisions) {
    if (revision.size() == kCommitDigits) revision.resize(kShortCommitDigits);
  }
  return Start(fmt::to_string(fmt::join(revisions, "+")));
}

std::string ChartOf(const json& entry) {
  const json& source = At(entry, At(entry, "/sources").empty() ? "/source" : "/sources/0");
  for (const char* field : {"/chart", "/path", "/repoURL"}) {
    std::string text = Text(source, field);
    while (text.ends_with('/')) text.pop_back();
    text.erase(0, text.rfind('/') + 1);
    if (!text.empty() && text != ".") return Start(text);
  }
  return "";
}

std::string ErrorOf(const json& status) {
  for (const json& condition : At(status, "/conditions")) {
    const std::string type = Text(condition, "/type");
    if (type.ends_with("Error") && type != "DeletionError") return type + ": " + Text(condition, "/message");
  }
  return "";
}

// A history entry shows that a full sync succeeded once. The cluster still has it only while the last
// operation is that sync, or mended drift from it.
std::optional<Sync> SyncOf(const json& object) {
  const json& status = At(object, "/status");
  const json& history = At(status, "/history");
  const json& state = At(status, "/operationState");
  if (!history.is_array() || history.empty() || !At(object, "/operation").is_null() ||
      Text(state, "/phase") != "Succeeded" || Flag(state, "/operation/sync/dryRun")) {
    return std::nullopt;
  }
  const json& entry = history.back();
  const std::vector<std::string> revisions = RevisionsOf(entry);
  const bool compared = RevisionsOf(At(status, "/sync")) == revisions;
  const bool in_sync = compared && Text(status, "/sync/status") == "Synced";
  const bool partial = !At(state, "/operation/sync/resources").empty();
  // Times are in whole seconds, so an equal one may be that of the look before the sync.
  const Time reconciled = TimeAt(status, "/reconciledAt");
  const Time finished = TimeAt(state, "/finishedAt");
  const bool looked_since = reconciled > finished || (reconciled == finished && in_sync);
  if (RevisionsOf(At(state, "/syncResult")) != revisions || (partial && !in_sync) || !looked_since)
    return std::nullopt;

  json source = json::object();
  const bool several = !At(entry, "/sources").empty();
  for (const char* field : {several ? "revisions" : "revision", several ? "sources" : "source"})
    source[field] = At(entry, std::string("/") + field);
  return Sync{.id = std::to_string(Number(entry, "/id")),
              .at = TimeAt(entry, "/deployedAt"),
              .chart = ChartOf(entry),
              .revision = Shorten(revisions),
              .source = DumpJson(source),
              .compared = compared,
              .healthy = Text(status, "/health/status") == "Healthy" && ErrorOf(status).empty()};
}

std::vector<Listed> ListedOf(const json& status) {
  std::vector<Listed> listed;
  for (const json& item : At(status, "/resources")) {
    ObjectRef ref{Text(item, "/group"), Text(item, "/kind"), Text(item, "/namespace"), Text(item, "/name")};
    if (Flag(item, "/hook") || ref.kind.empty() || ref.name.empty() || listed.size() == kMaxListed) continue;
    if (IsBuiltInClusterScoped(ref.group_kind())) ref.ns.clear();
    listed.push_back({.object = {.ref = std::move(ref), .version = Text(item, "/version")},
                      .synced = Text(item, "/status") == "Synced",
                      .extra = Flag(item, "/requiresPruning")});
  }
  return listed;
}

}  // namespace

Settings ToSettings(const json& config_map) {
  std::map<std::string, std::string> data = TextMap(config_map, "/data");
  Settings settings{.installation = data["installationID"]};
  if (data["application.resourceTrackingMethod"] == "label") {
    settings.label = data["application.instanceLabelKey"];
    if (settings.label.empty()) settings.label = "app.kubernetes.io/instance";
  }
  return settings;
}

Application ToApplication(const json& object) {
  const json& spec = At(object, "/spec");
  const json& status = At(object, "/status");
  const json& automated = At(spec, "/syncPolicy/automated");
  const std::string name = Text(spec, "/destination/name");
  Application application{.ns = Text(object, "/metadata/namespace"),
                          .name = Text(object, "/metadata/name"),
                          .uid = Text(object, "/metadata/uid"),
                          .created = TimeAt(object, "/metadata/creationTimestamp"),
                          .cluster = name.empty() ? Text(spec, "/destination/server") : name,
                          .destination_ns = Text(spec, "/destination/namespace"),
                          .sync_options = Texts(spec, "/syncPolicy/syncOptions"),
                          .auto_sync = automated.is_object() && Flag(automated, "/enabled", true),
                          .deleting = !Text(object, "/metadata/deletionTimestamp").empty(),
                          .syncing = !At(object, "/operation").is_null(),
                          .failure = Start(ErrorOf(status)),
                          .listed = ListedOf(status),
                          .sync = SyncOf(object)};
  while (application.cluster.ends_with('/')) application.cluster.pop_back();
  // A source with only a `ref` lends files to the others, and renders nothing.
  const auto renders = [](const json& source) {
    return Text(source, "/ref").empty() || !Text(source, "/path").empty() || !Text(source, "/chart").empty();
  };
  application.sources = std::max(1, static_cast<int>(std::ranges::count_if(At(spec, "/sources"), renders)));

  for (const std::string& finalizer : Texts(object, "/metadata/finalizers")) {
    application.cascades |= finalizer.starts_with("resources-finalizer.argocd.argoproj.io");
    application.awaits_pre_delete_hooks |= finalizer == "pre-delete-finalizer.argocd.argoproj.io";
  }
  for (const json& entry : At(status, "/history"))
    application.history.push_back(std::to_string(Number(entry, "/id")));
  const std::string phase = Text(status, "/operationState/phase");
  if (application.failure.empty() && !application.syncing && (phase == "Failed" || phase == "Error"))
    application.failure = Start("its last sync failed: " + Text(status, "/operationState/message"));
  return application;
}

Tracking ToTracking(const Application& application, const Settings& settings, const std::string& home) {
  const std::optional<std::string> on_delete = OptionValue(application.sync_options, "Delete");
  Tracking tracking{
      .source = {{"argoproj.io", "Application", application.ns, application.name}, "v1alpha1"},
      .install = application.uid,
      .created = application.created,
      .present = true,
      .trusted = application.ns == home,
      .renders = application.sources,
      .keeps_all = on_delete == "false",
      .needs_person = on_delete == "confirm" || OptionValue(application.sync_options, "Prune") == "confirm",
      .id = InstanceName(application.ns, application.name, home),
      .label = settings.label,
      .installation = settings.installation};
  for (const Listed& listed : application.listed) tracking.objects.push_back(listed.object);
  // A prune takes no notice of Helm's keep.
  tracking.keep_annotation = "argocd.argoproj.io/sync-options=Prune=false,Delete=false";
  return tracking;
}

Desired Describe(const Tracking& tracking, const Application* application) {
  Desired desired{.engine = kEngine, .intent = Intent::kLeft, .source = ToString(tracking.source.ref)};
  if (application == nullptr) {
    desired.why = "its Application is gone";
    return desired;
  }
  desired.working = application->syncing;
  desired.account =
      fmt::format("system:serviceaccount:{}:argocd-application-controller", tracking.source.ref.ns);
  if (!application->deleting) {
    desired.intent = Intent::kWanted;
    desired.failing = desired.gave_up = !application->failure.empty();
    desired.why = application->failure;
    return desired;
  }
  if (application->cascades) desired.intent = Intent::kUnwanted;
  desired.working |= application->awaits_pre_delete_hooks;
  desired.why = "its Application is being deleted";
  desired.way_on = fmt::format(
      R"(kubectl patch application {} -n {} --type merge -p '{{"metadata": {{"finalizers": null}}}}')",
      tracking.source.ref.name, tracking.source.ref.ns);
  if (application->syncing) {
    desired.why += ", once a sync has ended";
  } else if (application->awaits_pre_delete_hooks) {
    desired.why += ", once its PreDelete hooks have passed";
  }
  return desired;
}

}  // namespace belay::adapters::argocd
