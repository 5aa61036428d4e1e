#include "agent/runtime/inventory_sync.h"

#include <spdlog/spdlog.h>

#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/history.h"
#include "agent/kube/object.h"
#include "agent/runtime/tracker.h"
#include "agent/runtime/upkeep.h"

namespace belay::runtime {
namespace {

using namespace std::chrono_literals;

constexpr int kWorkers = 3;

}  // namespace

InventorySync::InventorySync(kube::Client client, Inventory& inventory, kube::DiscoveryCache& discovery)
    : client_(std::move(client)),
      inventory_(inventory),
      discovery_(discovery),
      queue_(kWorkers, [this](const Task& task) { return Handle(task); }) {
  // First, so that no release is ever journaled without the engine that has it.
  inventory_.engines().Load();
  QueueTracked(true);
  engine_watches_ = inventory_.engines().Follow([this] { queue_.Add({Job::kEngines, {}}, 20ms); });
  queue_.Add({Job::kEngines, {}});
  WatchRecords();
  WatchClaims();
  WatchRules();
  queue_.Add({Job::kForget, {}}, 1min);
}

bool InventorySync::WaitUntilSynced(const std::stop_token& stop) {
  {
    std::unique_lock lock(mutex_);
    if (!progressed_.wait(lock, stop, [this] { return records_listed_ && first_tasks_.empty(); }))
      return false;
  }
  subscription_ = inventory_.Subscribe([this](const ReleaseKey& key) {
    if (!key.name.empty()) queue_.Add({Job::kUpkeep, key});
  });
  // Done before anything repairs or guards, so that an uninstall permitted in the agent's absence stands.
  std::set<ReleaseKey> keys = inventory_.rules().PermittedReleases();
  for (const ReleaseKey& key : keys) SettlePermits(inventory_, client_, key).IgnoreError();
  for (const auto& release : inventory_.releases().All()) keys.insert(release->key);
  for (const ReleaseKey& key : keys) queue_.Add({Job::kUpkeep, key});
  return true;
}

bool InventorySync::watching() const {
  const std::scoped_lock lock(mutex_);
  return failing_watches_.empty();
}

std::chrono::steady_clock::duration InventorySync::lag() const {
  const auto now = Clock::now();
  auto oldest = now;
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, since] : unread_since_) oldest = std::min(oldest, since);
  return now - oldest;
}

void InventorySync::Watch(const kube::Target& target, kube::ListOptions options,
                          kube::WatchHandlers handlers) {
  handlers.on_error = [this, what = target.plural](const absl::Status& status) {
    const std::scoped_lock lock(mutex_);
    if (failing_watches_.insert(what).second) spdlog::warn("cannot watch {}: {}", what, Message(status));
  };
  handlers.on_recovered = [this, what = target.plural] {
    const std::scoped_lock lock(mutex_);
    if (failing_watches_.erase(what) > 0) spdlog::info("watching {} again", what);
  };
  options.metadata_only = true;
  watchers_.emplace_back(client_, target, std::move(options), std::move(handlers));
}

void InventorySync::WatchRecords() {
  const auto on_list = [this](const std::vector<nlohmann::json>& secrets) {
    std::map<ReleaseKey, ListedVersions> listed;
    for (const nlohmann::json& secret : secrets) {
      if (auto version = ToRecordVersion(secret))
        listed[version->release][version->revision] = std::move(version->resource_version);
    }
    for (const auto& [key, revisions] : inventory_.Outdated(secrets, ""))
      QueueRecords(key, revisions, std::move(listed[key]));
    const std::scoped_lock lock(mutex_);
    records_listed_ = true;
    progressed_.notify_all();
  };
  // By name alone: a Secret that has just lost its labels is a record that has gone.
  const auto on_event = [this](kube::Change, const nlohmann::json& secret) {
    const auto id = helm::ParseRecordName(kube::Text(secret, "/metadata/name"));
    if (id && IsReleaseName(id->name)) {
      QueueRecords({kube::Text(secret, "/metadata/namespace"), id->name}, {id->revision});
    }
  };
  Watch(Secrets(),
        {.label_selector = std::string(kHelmOwnerSelector), .page_size = 1000, .slim = KeepRecordVersion},
        {.on_list = on_list, .on_event = on_event});
}

void InventorySync::WatchClaims() {
  const auto on_list = [this](const std::vector<nlohmann::json>& claims) {
    claims_.Replace(claims);
    queue_.Add({Job::kClaims, {}});
  };
  const auto on_event = [this](kube::Change change, const nlohmann::json& claim) {
    change == kube::Change::kDeleted ? claims_.Remove(claim) : claims_.Put(claim);
    queue_.Add({Job::kClaims, {}}, 20ms);
  };
  Watch(VolumeClaims(), {}, {.on_list = on_list, .on_event = on_event});
}

void InventorySync::WatchRules() {
  const auto watch = [this](const kube::Target& target, Job job, std::chrono::milliseconds delay) {
    Watch(target, {},
          {.on_list = [=, this](const auto&) { queue_.Add({job, {}}, delay); },
           .on_event =
               [=, this](kube::Change, const nlohmann::json& object) {
                 queue_.Add({job, {.ns = kube::Text(object, "/metadata/namespace")}}, delay);
               }});
  };
  watch(Policies(), Job::kPolicies, 0ms);
  watch(Permits(), Job::kPermits, 0ms);
  // Each CRD has an APIService for its group too. Discovery follows both by a moment.
  watch({"apiextensions.k8s.io", "v1", "customresourcedefinitions"}, Job::kDiscovery, 1s);
  watch({"apiregistration.k8s.io", "v1", "apiservices"}, Job::kDiscovery, 1s);
}

void InventorySync::QueueRecords(const ReleaseKey& key, const std::set<int>& revisions,
                                 ListedVersions listed) {
  {
    const std::scoped_lock lock(mutex_);
    unread_[key].insert(revisions.begin(), revisions.end());
    listed_[key] = std::move(listed);
    unread_since_.emplace(key, Clock::now());
    if (!records_listed_) first_tasks_.insert({Job::kRecords, key});
  }
  queue_.Add({Job::kRecords, key});
}

bool InventorySync::Handle(const Task& task) {
  const absl::Status status = Do(task);
  if (!inventory_.releases().saved() && task.job != Job::kBacklog) queue_.Add({Job::kBacklog, {}}, 1s);
  if (!status.ok()) {
    if (!absl::IsCancelled(status)) {
      spdlog::warn("{}{}; trying again", task.key.name.empty() ? "" : ToString(task.key) + ": ",
                   Message(status));
    }
    // An engine in another cluster must not be able to keep the guard from starting.
    if (task.job != Job::kTracked) return false;
  }
  const std::scoped_lock lock(mutex_);
  if (first_tasks_.erase(task) > 0) progressed_.notify_all();
  return status.ok();
}

absl::Status InventorySync::Do(const Task& task) {
  switch (task.job) {
    case Job::kRecords:
      return ReadRecords(task.key);
    case Job::kUpkeep:
      return Upkeep(task.key);
    case Job::kPolicies:
      return inventory_.RefreshPolicies();
    case Job::kPermits:
      return inventory_.RefreshPermits(task.key.ns);
    case Job::kClaims:
      inventory_.SetClaims(claims_.Build(client_, *discovery_.Get()));
      return absl::OkStatus();
    case Job::kEngines:
      NoteEngines();
      return absl::OkStatus();
    case Job::kTracked:
      return inventory_.RefreshTracked(task.key, discovery_);
    case Job::kDiscovery:
      BELAY_RETURN_IF_ERROR(discovery_.Refresh());
      inventory_.AnnounceAll();
      queue_.Add({Job::kClaims, {}});
      return absl::OkStatus();
    case Job::kBacklog:
      return inventory_.releases().SaveBacklog();
    case Job::kForget:
      return ForgetOld();
  }
  return absl::OkStatus();
}

absl::Status InventorySync::ReadRecords(const ReleaseKey& key) {
  std::set<int> revisions;
  ListedVersions listed;
  {
    const std::scoped_lock lock(mutex_);
    if (auto entry = unread_.extract(key)) revisions = std::move(entry.mapped());
    if (auto entry = listed_.extract(key)) listed = std::move(entry.mapped());
  }
  const auto began = Clock::now();
  absl::Status status = inventory_.Fetch(key, revisions, listed);
  const std::scoped_lock lock(mutex_);
  if (!status.ok()) {
    unread_[key].merge(revisions);
  } else if (unread_.contains(key)) {
    unread_since_[key] = began;
  } else {
    unread_since_.erase(key);
  }
  return status;
}

absl::Status InventorySync::Upkeep(const ReleaseKey& key) {
  BELAY_RETURN_IF_ERROR(SettlePermits(inventory_, client_, key));
  BELAY_RETURN_IF_ERROR(TakeUpEngineRemoval(inventory_, key));
  const std::shared_ptr<const Release> release = inventory_.releases().Get(key);
  const Revision* newest = release->Newest();
  // Looks again once a removal that has not begun is due to lapse.
  if (release->removal && newest != nullptr && !IsUninstall(newest->record.status))
    queue_.Add({Job::kUpkeep, key}, 31s);
  return SightObjects(inventory_, client_, *discovery_.Get(), key);
}

void InventorySync::NoteEngines() {
  std::set<std::string> unreadable;
  for (const EngineHealth& health : inventory_.engines().health()) {
    if (health.fault.empty()) continue;
    unreadable.insert(health.place);
    if (!unreadable_engines_.contains(health.place))
      spdlog::warn("what {} wants is unknown, so its releases are held: {}", health.engine, health.fault);
  }
  unreadable_engines_ = std::move(unreadable);
  QueueTracked(false);
  inventory_.ClassifyAll();
  for (const auto& release : inventory_.releases().All()) {
    if (!release->HasRecords() && !release->removal) queue_.Add({Job::kUpkeep, release->key});
  }
}

void InventorySync::QueueTracked(bool first) {
  const Tracker* tracker = inventory_.engines().tracker();
  if (tracker == nullptr) return;
  auto versions = tracker->Versions();
  if (!versions.ok()) return;
  // A journaled release that the engine no longer lists has changed too.
  for (const auto& release : inventory_.releases().All()) {
    if (release->tracking && release->tracking->present) versions->emplace(release->key, "");
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, version] : *versions) {
    if (tracked_versions_ && tracked_versions_->contains(key) && tracked_versions_->at(key) == version)
      continue;
    if (first) first_tasks_.insert({Job::kTracked, key});
    queue_.Add({Job::kTracked, key});
  }
  tracked_versions_ = *std::move(versions);
}

absl::Status InventorySync::ForgetOld() {
  for (const auto& release : inventory_.releases().All()) {
    if (core::MayForget(*release, Now())) BELAY_RETURN_IF_ERROR(inventory_.releases().Forget(release->key));
  }
  queue_.Add({Job::kForget, {}}, 24h);
  return absl::OkStatus();
}

}  // namespace belay::runtime
