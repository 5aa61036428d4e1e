#include "adapters/argocd/adapter.h"

#include <atomic>

#include "adapters/argocd/marks.h"
#include "adapters/mirror.h"
#include "agent/base/time.h"
#include "agent/model/policy.h"
#include "agent/runtime/resources.h"

namespace belay::adapters::argocd {
namespace {

constexpr std::chrono::seconds kTimeout{5};

// A mirror copies its items at every event, and an Application's list of objects can be long.
struct Item {
  std::shared_ptr<const Application> application;
  std::uint64_t serial = 0;  // Differs between any two readings.

  bool operator==(const Item& other) const {
    return application == other.application || *application == *other.application;
  }
};

Item ToItem(const json& object) {
  static std::atomic<std::uint64_t> serial = 0;
  return {std::make_shared<const Application>(ToApplication(object)), ++serial};
}

kube::Target Applications(const std::string& ns = "") {
  return {"argoproj.io", "v1alpha1", "applications", ns};
}
kube::Target TargetOf(const ObjectRef& ref) { return Applications(ref.ns).Named(ref.name); }

class ArgoCd final : public runtime::Tracker {
 public:
  ArgoCd(kube::Client guarded, const kube::Client& argo, const Options& options)
      : guarded_(std::move(guarded)),
        argo_(argo.WithTimeout(kTimeout)),
        home_(options.argocd_namespace),
        on_hub_(!options.argocd_kubeconfig.empty()),
        applications_(argo, Applications(), ToItem),
        settings_(argo, {"", "v1", "configmaps", home_, "argocd-cm"}, ToSettings) {
    for (const std::string& cluster : options.argocd_clusters)
      clusters_.insert(cluster.substr(0, cluster.find_last_not_of('/') + 1));
    if (clusters_.empty()) clusters_ = {"in-cluster", "https://kubernetes.default.svc"};
  }

  std::string_view engine() const override { return kEngine; }

  Desired Cached(const Release& release) const override {
    if (!Tracks(release)) return {};
    const View<Item> view = Remembered();
    if (!view.ok()) return Unknown(release, view.status());
    const ObjectRef& source = release.tracking->source.ref;
    const Item* found = FindOrNull(**view, source.ns + "/" + source.name);
    const bool ours = found != nullptr && IsOurs(*found->application);
    // A fresh read can be ahead of the watch.
    if (!ours && release.tracking->present)
      return {.engine = kEngine, .why = "belay is reading its Application"};
    return Describe(*release.tracking, ours ? found->application.get() : nullptr);
  }

  Desired Fresh(const Release& release) const override {
    if (!Tracks(release)) return {};
    const absl::StatusOr<std::optional<Application>> found = Find(release);
    if (!found.ok()) return Unknown(release, found.status());
    return Describe(*release.tracking, found->has_value() ? &**found : nullptr);
  }

  void Load() override {
    applications_.Load();
    if (applications_.Cached().ok()) settings_.Load();
  }

  std::shared_ptr<void> Follow(std::function<void()> on_change) override {
    following_ = true;
    return std::make_shared<std::vector<std::shared_ptr<void>>>(
        std::vector{applications_.Follow(on_change), settings_.Follow(on_change)});
  }

  runtime::EngineHealth health() const override {
    absl::Status status = applications_.Cached().status();
    // A server says Forbidden even of a kind that it does not have, and most people may not list
    // Applications.
    if (!on_hub_ && (absl::IsNotFound(status) || (absl::IsPermissionDenied(status) && !following_)))
      return {kEngine};
    status.Update(settings_.Cached().status());
    return {kEngine, fmt::format("namespace {} of {}", home_, argo_.server()), Message(status)};
  }

  const Terms& terms() const override {
    static const Terms kTerms{{"argoproj.io", "Application"}, "applications"};
    return kTerms;
  }

  std::string TrackedBy(const json& object) const override {
    const std::string id = kube::Annotation(object, kTrackingId);
    return id.substr(0, id.find(':'));
  }

  absl::StatusOr<std::map<ReleaseKey, std::string>> Versions() const override {
    BELAY_ASSIGN_OR_RETURN(const auto items, Remembered());
    const Settings settings = SettingsIn(settings_.Cached()).value_or(Settings());
    const MutexLock lock(mutex_);
    std::map<std::string, Item> latest;
    std::map<ReleaseKey, std::string> versions;
    for (const auto& [name, item] : *items) {
      if (!IsOurs(*item.application)) continue;
      const Item* earlier = FindOrNull(latest_, name);
      const Item& kept = latest[name] = earlier != nullptr && *earlier == item ? *earlier : item;
      versions[KeyOf(item.application->ns, item.application->name)] =
          fmt::format("{} {} {}", kept.serial, settings.label, settings.installation);
    }
    latest_ = std::move(latest);
    return versions;
  }

  absl::StatusOr<std::optional<Reading>> Read(const Release& release, kube::DiscoveryCache& discovery,
                                              bool with_sync) const override {
    BELAY_ASSIGN_OR_RETURN(const std::optional<Application> application, Find(release));
    if (!application) return std::nullopt;
    const View<Settings> remembered = settings_.Cached();
    BELAY_ASSIGN_OR_RETURN(const Settings settings,
                           SettingsIn(remembered.ok() ? remembered : settings_.Fresh()));
    return ReadLive(guarded_, discovery, release, *application, ToTracking(*application, settings, home_),
                    with_sync);
  }

  Marks ReadMarks(const Tracking& tracking, const json& object, const GroupKind& kind) const override {
    return argocd::ReadMarks(tracking, object, kind);
  }

  TrackingMarks DescribeMarks() const override {
    return {.id_annotation = kTrackingId,
            .instance_labels = {"app.kubernetes.io/instance", "argocd.argoproj.io/instance"},
            .hook_annotation = kHook,
            .delete_events = {"PreDelete", "PostDelete"},
            .hook_runners = {{"", "Pod"}, {"batch", "Job"}, {"argoproj.io", "Workflow"}}};
  }

  std::optional<Release> Presume(const json& object) const override {
    const std::string id = TrackedBy(object);
    const ReleaseKey key = KeyOfInstance(id, home_);
    if (Remembered().ok() || !runtime::IsReleaseName(key.ns) || !runtime::IsReleaseName(key.name))
      return std::nullopt;
    Tracking tracking = ToTracking({.ns = key.ns, .name = key.name}, {}, home_);
    tracking.id = id;
    return Release{.key = key, .tracking = std::move(tracking)};
  }

  absl::Status RequestSync(const Tracking& tracking, const json& source, const kube::Client& caller,
                           const std::string& who, bool dry_run) const override {
    const kube::Client& client = on_hub_ ? argo_ : caller;
    const std::string name = ToString(tracking.source.ref);
    BELAY_ASSIGN_OR_RETURN(const json object, client.Get(TargetOf(tracking.source.ref)));
    const Application application = ToApplication(object);
    if (application.deleting) return absl::FailedPreconditionError(name + " is being deleted");
    if (application.auto_sync) {
      return absl::FailedPreconditionError(
          name +
          " syncs by itself, and would undo a rollback. Revert the change in its source instead, or "
          "first remove spec.syncPolicy.automated, in its parent Application or ApplicationSet if it has "
          "one");
    }
    if (application.syncing) return absl::FailedPreconditionError(name + " is in the middle of a sync");
    json sync = source;
    // As in Argo CD's own rollback, no hooks run.
    sync.update({{"prune", true},
                 {"syncOptions", application.sync_options},
                 {"syncStrategy", {{"apply", json::object()}}}});
    const json patch = {{"metadata", {{"resourceVersion", Text(object, "/metadata/resourceVersion")}}},
                        {"operation", {{"initiatedBy", {{"username", who}}}, {"sync", std::move(sync)}}}};
    return client.MergePatch(TargetOf(tracking.source.ref), patch, {.dry_run = dry_run}).status();
  }

  absl::Status Prompt(const Tracking& tracking, bool confirmed) const override {
    const kube::Target target = TargetOf(tracking.source.ref);
    absl::StatusOr<json> object = argo_.GetMetadata(target);
    if (object.ok()) {
      json annotations = {{"argocd.argoproj.io/refresh", "normal"}};
      // It must not be earlier than the deletion, or than a sync that is waiting for it, by Argo CD's clock.
      if (const Time deleted = TimeAt(*object, "/metadata/deletionTimestamp"); confirmed && deleted != Time())
        annotations["argocd.argoproj.io/deletion-approved"] = FormatTime(std::max(Now(), deleted));
      object =
          argo_.MergePatch(target, {{"metadata", {{"uid", tracking.install}, {"annotations", annotations}}}});
    }
    return WithContext(IgnoreNotFound(object.status()), "cannot annotate " + ToString(tracking.source.ref));
  }

 private:
  static Desired Unknown(const Release& release, const absl::Status& status) {
    return {.engine = kEngine, .source = ToString(release.tracking->source.ref), .why = Message(status)};
  }

  static absl::StatusOr<Settings> SettingsIn(const View<Settings>& view) {
    BELAY_RETURN_IF_ERROR(view.status());
    return (*view)->empty() ? Settings() : (*view)->begin()->second;
  }

  bool IsOurs(const Application& application) const {
    return clusters_.contains(application.cluster) && application.destination_ns != kSystemNamespace &&
           application.ns != kSystemNamespace;
  }

  // With no such kind there are no Applications. That consents to nothing: a gone one's data stays protected.
  View<Item> Remembered() const {
    View<Item> view = applications_.Cached();
    return absl::IsNotFound(view.status()) ? std::make_shared<const Items<Item>>() : view;
  }

  absl::StatusOr<std::optional<Application>> Find(const Release& release) const {
    const ReleaseKey& key = release.key;
    kube::Target target = Applications(key.ns).Named(IsShortened(key) ? "" : key.name);
    if (Tracks(release)) target.name = release.tracking->source.ref.name;
    const auto objects = kube::ListAll(argo_, target);
    if (absl::IsNotFound(objects.status())) return std::nullopt;
    BELAY_RETURN_IF_ERROR(WithContext(objects.status(), "cannot read applications.argoproj.io"));
    for (const json& object : *objects) {
      Application application = ToApplication(object);
      if (KeyOf(application.ns, application.name) == key && IsOurs(application)) return application;
    }
    return std::nullopt;
  }

  const kube::Client guarded_;
  const kube::Client argo_;
  const std::string home_;
  const bool on_hub_;
  std::set<std::string> clusters_;
  Mirror<Item> applications_;
  Mirror<Settings> settings_;
  std::atomic<bool> following_ = false;
  mutable Mutex mutex_;
  // The first reading of each Application as it is now.
  mutable std::map<std::string, Item> latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<runtime::Adapter>> MakeAdapter(const kube::Client& guarded,
                                                              const Options& options) {
  if (options.argocd_kubeconfig.empty()) return std::make_unique<ArgoCd>(guarded, guarded, options);
  BELAY_ASSIGN_OR_RETURN(kube::Config config, kube::LoadConfig({.kubeconfig = options.argocd_kubeconfig}));
  return std::make_unique<ArgoCd>(guarded, kube::Client(std::move(config)), options);
}

}  // namespace belay::adapters::argocd
