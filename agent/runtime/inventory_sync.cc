#include "agent/runtime/inventory_sync.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/runtime/missing_objects.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {
namespace {

using namespace std::chrono_literals;

bool Succeeded(const absl::Status& status) {
  if (!status.ok() && !absl::IsCancelled(status)) spdlog::warn("{}; trying again", Message(status));
  return status.ok();
}

}  // namespace

InventorySync::InventorySync(kube::Client client, Inventory& inventory, kube::DiscoveryCache& discovery)
    : client_(std::move(client)),
      inventory_(inventory),
      discovery_(discovery),
      catalog_(discovery.Get()),
      jobs_([this](Job job) { return Do(job); }),
      rules_([this](const std::string& ns) { return Succeeded(inventory_.RefreshRules(ns)); }),
      gaps_([this](bool) {
        // A kind that cannot be listed for another reason would be asked for without end.
        const absl::Status status = FindMissingObjects(client_, *discovery_.Get(), inventory_, "");
        return Succeeded(status) || !absl::IsUnavailable(status);
      }) {
  // First, so that no release is ever journaled without the engine that has it.
  inventory_.engines().Load();
  inventory_.PostToAll(core::input::EngineChanged{});
  inventory_.SetRole(Inventory::Role::kStarting);
  for (const auto& source : inventory_.sources()) source->Follow(inventory_, *this);
  engine_watches_ = inventory_.engines().Follow([this] { jobs_.Add(Job::kEngines, 20ms); });
  jobs_.Add(Job::kEngines);
  WatchLiveData();
  WatchWorkloads();
  WatchRules();
  jobs_.Add(Job::kExpire, 1min);
}

bool InventorySync::WaitUntilSynced(const std::stop_token& stop) {
  {
    const MutexLock lock(mutex_);
    const auto listed = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return unlisted_.empty(); };
    if (!progressed_.Wait(mutex_, listed, Clock::time_point::max(), stop)) return false;
  }
  if (!inventory_.AwaitCurrent(stop)) return false;
  // Who installed a CRD, and whose marks count, depends on the releases.
  subscription_ = inventory_.Subscribe([this](const ReleaseKey& key) {
    if (!key.name.empty()) jobs_.Add(Job::kLiveData, 100ms);
  });
  {
    const MutexLock lock(mutex_);
    unlisted_.insert("live data");
    jobs_.Add(Job::kLiveData);
    const auto built = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return unlisted_.empty(); };
    if (!progressed_.Wait(mutex_, built, Clock::time_point::max(), stop)) return false;
  }
  synced_ = true;
  NoteGap();
  // Done before anything repairs or guards, so that an uninstall permitted in the agent's absence stands.
  for (const auto permits = inventory_.permits(); const ReleaseKey& key : std::views::keys(*permits))
    inventory_.SettlePermits(key).IgnoreError();
  return true;
}

bool InventorySync::watching() const {
  const MutexLock lock(mutex_);
  return failing_watches_.empty();
}

void InventorySync::SetListed(const std::string& what) {
  const MutexLock lock(mutex_);
  if (unlisted_.erase(what) > 0) progressed_.NotifyAll();
}

void InventorySync::Watch(const kube::Target& target, kube::ListOptions options,
                          kube::WatchHandlers handlers) {
  handlers.on_list = [this, what = target.plural,
                      on_list = std::move(handlers.on_list)](std::vector<json> items) {
    on_list(std::move(items));
    SetListed(what);
  };
  handlers.on_error = [this, what = target.plural](const absl::Status& status) {
    const MutexLock lock(mutex_);
    if (failing_watches_.insert(what).second) spdlog::warn("cannot watch {}: {}", what, Message(status));
  };
  handlers.on_recovered = [this, what = target.plural] {
    const MutexLock lock(mutex_);
    if (failing_watches_.erase(what) > 0) spdlog::info("watching {} again", what);
  };
  {
    const MutexLock lock(mutex_);
    unlisted_.insert(target.plural);
  }
  watchers_.emplace_back(client_, target, std::move(options), std::move(handlers));
}

void InventorySync::OnEngineChange(std::function<void()> look) {
  engine_looks_.emplace_back(std::move(look))();
}

void InventorySync::NoteObject(const GroupKind& kind, kube::Change change, const json& object) {
  const LiveObject live = kube::ToLiveObject(object, kind);
  const bool gone = change == kube::Change::kDeleted || live.terminating;
  if (!live.mark || (!gone && change != kube::Change::kAdded)) return;
  if (const auto release = inventory_.MarkedBy(*live.mark); release->IsKnown())
    inventory_.Post(release->key, core::input::ObjectsChanged{{live.ref}, gone});
}

// The objects of a kind go with its CRD, and discovery may show a new kind only after they were looked for.
void InventorySync::NoteKinds(const Catalog& before, const Catalog& after) {
  if (std::ranges::equal(std::views::keys(before.resources), std::views::keys(after.resources))) return;
  for (const auto all = inventory_.AllKnown(); const auto& release : *all) {
    if (release->tracking || release->Newest() == nullptr) continue;
    core::input::ObjectsChanged changed{.gone = true};
    for (const ManifestObject& object : release->Newest()->record.contents.objects) {
      const GroupKind kind = object.ref.group_kind();
      if (before.resources.contains(kind) != after.resources.contains(kind))
        changed.refs.push_back(object.ref);
    }
    if (!changed.refs.empty()) inventory_.Post(release->key, std::move(changed));
  }
}

// After an outage every watch lists again, within seconds of the others.
void InventorySync::NoteGap() {
  if (synced_) gaps_.Add(true, 1s);
}

void InventorySync::WatchLiveData() {
  using enum LiveIndex::Kind;
  static const std::map<LiveIndex::Kind, GroupKind> kNames = {{kClaim, {"", "PersistentVolumeClaim"}},
                                                              {kStatefulSet, {"apps", "StatefulSet"}},
                                                              {kNamespace, {"", "Namespace"}},
                                                              {kCrd, CrdRef("").group_kind()}};
  for (const LiveIndex::Kind kind : LiveIndex::kKinds) {
    const auto on_list = [this, kind](const std::vector<json>& items) {
      live_.Replace(kind, items);
      jobs_.Add(Job::kLiveData);
      if (kind == kCrd) jobs_.Add(Job::kDiscovery, 1s);
      NoteGap();
    };
    const auto on_event = [this, kind](kube::Change change, const json& object) {
      if (live_.Apply(kind, change, object)) jobs_.Add(Job::kLiveData, 20ms);
      if (kind == kCrd) jobs_.Add(Job::kDiscovery, 1s);
      NoteObject(kNames.at(kind), change, object);
    };
    Watch(LiveIndex::TargetOf(kind), LiveIndex::OptionsFor(kind), {.on_list = on_list, .on_event = on_event});
  }
}

void InventorySync::WatchWorkloads() {
  for (const auto& [kind, plural] :
       {std::pair("Deployment", "deployments"), std::pair("DaemonSet", "daemonsets")}) {
    const auto on_event = [this, name = GroupKind{"apps", kind}](kube::Change change, const json& object) {
      NoteObject(name, change, object);
    };
    Watch({"apps", "v1", plural}, {.metadata_only = true, .slim = [](json& object) { object = nullptr; }},
          {.on_list = [this](const auto&) { NoteGap(); }, .on_event = on_event});
  }
}

void InventorySync::WatchRules() {
  const auto on_rule = [this](kube::Change, const json& rule) {
    rules_.Add(Text(rule, "/metadata/namespace"));
  };
  for (const kube::Target& target : {Policies(), Permits()})
    Watch(target, {.metadata_only = true},
          {.on_list = [this](const auto&) { rules_.Add(); }, .on_event = on_rule});
  // Discovery follows an APIService, as it does a CRD, by a moment.
  const auto discover = [this](const auto&...) { jobs_.Add(Job::kDiscovery, 1s); };
  Watch({"apiregistration.k8s.io", "v1", "apiservices"}, {.metadata_only = true},
        {.on_list = discover, .on_event = discover});
}

bool InventorySync::Do(Job job) {
  switch (job) {
    case Job::kLiveData:
      inventory_.SetLiveData(live_.Build(client_, *discovery_.Get(), inventory_));
      if (live_.complete()) SetListed("live data");
      break;
    case Job::kEngines:
      NoteEngines();
      break;
    case Job::kDiscovery:
      if (!Succeeded(discovery_.Refresh())) return false;
      inventory_.AnnounceAll();
      NoteKinds(*std::exchange(catalog_, discovery_.Get()), *discovery_.Get());
      jobs_.Add(Job::kLiveData);
      break;
    case Job::kExpire:
      inventory_.PostToAll(core::input::Expire{});
      jobs_.Add(Job::kExpire, 24h);
      break;
  }
  return true;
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
  for (const auto& look : engine_looks_) look();
  inventory_.PostToAll(core::input::EngineChanged{});
}

}  // namespace belay::runtime
