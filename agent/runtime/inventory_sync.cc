#include "agent/runtime/inventory_sync.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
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
      jobs_([this](Job job) { return Do(job); }),
      rules_([this](const std::string& ns) { return Succeeded(inventory_.RefreshRules(ns)); }) {
  // First, so that no release is ever journaled without the engine that has it.
  inventory_.engines().Load();
  inventory_.PostToAll(core::input::EngineChanged{});
  inventory_.SetRole(Inventory::Role::kStarting);
  for (const auto& source : inventory_.sources()) source->Follow(inventory_, *this);
  engine_watches_ = inventory_.engines().Follow([this] { jobs_.Add(Job::kEngines, 20ms); });
  jobs_.Add(Job::kEngines);
  WatchClaims();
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
  options.metadata_only = true;
  {
    const MutexLock lock(mutex_);
    unlisted_.insert(target.plural);
  }
  watchers_.emplace_back(client_, target, std::move(options), std::move(handlers));
}

void InventorySync::OnEngineChange(std::function<void()> look) {
  engine_looks_.emplace_back(std::move(look))();
}

void InventorySync::WatchClaims() {
  const auto on_list = [this](const std::vector<json>& claims) {
    claims_.Replace(claims);
    jobs_.Add(Job::kClaims);
  };
  const auto on_event = [this](kube::Change change, const json& claim) {
    change == kube::Change::kDeleted ? claims_.Remove(claim) : claims_.Put(claim);
    jobs_.Add(Job::kClaims, 20ms);
  };
  Watch(VolumeClaims(), {}, {.on_list = on_list, .on_event = on_event});
}

void InventorySync::WatchRules() {
  const auto on_rule = [this](kube::Change, const json& rule) {
    rules_.Add(Text(rule, "/metadata/namespace"));
  };
  for (const kube::Target& target : {Policies(), Permits()})
    Watch(target, {}, {.on_list = [this](const auto&) { rules_.Add(); }, .on_event = on_rule});
  // Each CRD has an APIService for its group too. Discovery follows both by a moment.
  const auto discover = [this](const auto&...) { jobs_.Add(Job::kDiscovery, 1s); };
  Watch({"apiextensions.k8s.io", "v1", "customresourcedefinitions"}, {},
        {.on_list = discover, .on_event = discover});
  Watch({"apiregistration.k8s.io", "v1", "apiservices"}, {}, {.on_list = discover, .on_event = discover});
}

bool InventorySync::Do(Job job) {
  switch (job) {
    case Job::kClaims:
      if (Claims claims = claims_.Build(client_, *discovery_.Get()); claims.uids) {
        inventory_.SetClaims(std::move(claims));
        SetListed("claims");
      }
      break;
    case Job::kEngines:
      NoteEngines();
      break;
    case Job::kDiscovery:
      if (!Succeeded(discovery_.Refresh())) return false;
      inventory_.AnnounceAll();
      jobs_.Add(Job::kClaims);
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
