#include "agent/guard/keeper.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/guard/setup.h"
#include "agent/kube/object.h"

namespace belay::guard {
namespace {

using namespace std::chrono_literals;

constexpr Seconds kPassLifetime = 60s;
constexpr std::size_t kRememberedVersions = 32;

// Quick while a change is taking effect, which needs up to a second, and slow once something is wrong.
std::chrono::milliseconds PauseAfter(int attempts) {
  if (attempts < 80) return std::chrono::milliseconds(std::min(2 + 2 * attempts, 40));
  return std::min<std::chrono::milliseconds>(100ms * (attempts - 79), 5s);
}

}  // namespace

Keeper::Keeper(kube::Client client, inventory::Inventory& inventory, kube::DiscoveryCache& discovery,
               telemetry::Metrics& metrics, Placement placement, bool audit, std::string ca_bundle)
    : client_(std::move(client)),
      inventory_(inventory),
      discovery_(discovery),
      metrics_(metrics),
      placement_(std::move(placement)),
      audit_(audit),
      ca_bundle_(std::move(ca_bundle)),
      subscription_(inventory.Subscribe([this](const ReleaseKey&) { Wake(); })),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Keeper::~Keeper() = default;

GuardState Keeper::state() const {
  const std::scoped_lock lock(mutex_);
  return state_;
}

bool Keeper::enforcing() const { return !audit_ && !state().stood_down; }

std::string Keeper::fault() const {
  const std::scoped_lock lock(mutex_);
  if (state_.stood_down)
    return "the binding of the admission policy was deleted; restart the agent to guard again";
  const std::string cause = last_error_.empty() ? "" : ": " + last_error_;
  if (placement_.has_floor && !audit_ && !state_.floor) return "the admission policy is not in force" + cause;
  if (!state_.webhook) return "the API server does not reach the webhook" + cause;
  return last_error_.empty() ? "" : "the guard cannot be updated" + cause;
}

void Keeper::SetCaBundle(std::string ca_bundle) {
  {
    const std::scoped_lock lock(mutex_);
    ca_bundle_ = std::move(ca_bundle);
  }
  Wake();
}

absl::Status Keeper::Settle(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  const std::uint64_t wanted = ++wanted_;
  changed_.notify_all();
  if (changed_.wait_for(lock, timeout, [&] { return settled_ >= wanted; })) return absl::OkStatus();
  return absl::UnavailableError("the API server has not taken up the guard's change" +
                                (last_error_.empty() ? "" : ": " + last_error_));
}

bool Keeper::FloorMayHold(const LiveObject& object) const {
  if (!placement_.has_floor || !enforcing()) return false;
  const std::scoped_lock lock(mutex_);
  return settled_ == 0 || decide::FloorMayHold(sent_entries_, object) ||
         decide::FloorMayHold(proven_entries_, object);
}

bool Keeper::FloorGuardsRecords(const ReleaseKey& key) const {
  if (!placement_.has_floor || !enforcing()) return false;
  const std::string entry = fmt::format("release_{}_{}", key.ns, key.name);
  const std::scoped_lock lock(mutex_);
  return settled_ == 0 || sent_entries_.contains(entry) || proven_entries_.contains(entry);
}

void Keeper::Pass(const ReleaseKey& key, const std::string& uid) {
  const std::scoped_lock lock(mutex_);
  passes_[decide::PassEntry(key, uid)] = Now() + kPassLifetime;
}

void Keeper::Wake() {
  const std::scoped_lock lock(mutex_);
  ++wanted_;
  changed_.notify_all();
}

void Keeper::Run(const std::stop_token& stop) {
  int attempts = 0;
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const std::uint64_t wanted = wanted_;
    const bool stood_down = state_.stood_down;
    lock.unlock();
    NoticeEdits();
    const Wish wish = Plan();
    const absl::Status written = stood_down ? absl::OkStatus() : Write(wish);
    const absl::StatusOr<bool> settled = stood_down ? true : Probe();
    const std::string error = Message(written.ok() ? settled.status() : written);
    lock.lock();

    if (!error.empty() && error != last_error_ && !stop.stop_requested()) spdlog::error("guard: {}", error);
    last_error_ = error;
    if (error.empty() && *settled) {
      settled_ = wanted;
      proven_entries_ = sent_entries_;
      changed_.notify_all();
    }
    const auto woken = [&] { return wanted_ != wanted; };
    if (stood_down || (error.empty() && *settled && webhook_current_)) {
      attempts = 0;
      changed_.wait_until(lock, stop, wish.next_change, woken);
    } else {
      attempts = error.empty() ? attempts + 1 : std::max(attempts + 1, 80);
      changed_.wait_for(lock, stop, PauseAfter(attempts), woken);
    }
  }
}

Keeper::Wish Keeper::Plan() {
  const Time now = Now();
  const std::vector<Standing> standings = inventory_.All();
  Wish wish{.scope = decide::PlanGuard(standings, *inventory_.claims(), *discovery_.Get()),
            .next_change = now + 24h};
  LearnPlurals(wish.scope);
  const auto wake_at = [&](Time time) {
    if (time > now) wish.next_change = std::min(wish.next_change, time);
  };
  for (const Standing& standing : standings) {
    for (const Permit& permit : standing.permits) wake_at(permit.expires);
  }

  const std::scoped_lock lock(mutex_);
  std::erase_if(passes_, [&](const auto& pass) { return pass.second <= now; });
  for (const auto& [entry, expires] : passes_) {
    wish.scope.entries.insert(entry);
    wake_at(expires);
  }
  wish.ca_bundle = ca_bundle_;
  return wish;
}

// A kind is remembered once seen, so that an outage of its API group does not take it out of the guard.
void Keeper::LearnPlurals(const decide::GuardScope& scope) {
  bool refreshed = false;
  for (const auto* kinds :
       {&scope.object_kinds, &scope.hook_kinds, &scope.floor_hook_kinds, &scope.floor_data_kinds}) {
    for (const GroupKind& kind : *kinds) {
      if (discovery_.Get()->Find(kind) == nullptr && unserved_.insert(kind).second &&
          !std::exchange(refreshed, true)) {
        discovery_.Refresh().IgnoreError();
      }
      const std::shared_ptr<const Catalog> catalog = discovery_.Get();
      if (const Resource* resource = catalog->Find(kind)) plurals_[kind] = resource->plural;
    }
  }
}

absl::Status Keeper::Write(const Wish& wish) {
  absl::Status status = placement_.has_floor ? WriteFloor(wish) : absl::OkStatus();
  const Layer webhook = WebhookConfiguration(placement_, wish.scope, plurals_, wish.ca_bundle);
  status.Update(WriteIfChanged(WebhookTarget(), webhook.digest, [&] {
    webhook_current_ = false;
    return client_.Apply(WebhookTarget(), webhook.object);
  }));
  if (status.ok() && watchers_.empty()) WatchForEdits();
  return status;
}

absl::Status Keeper::WriteFloor(const Wish& wish) {
  BELAY_RETURN_IF_ERROR(WriteIfChanged(ProbeTarget(), "present", [&] {
    return client_.Apply(ProbeTarget(), Owned(ProbeTarget(), "ConfigMap", placement_));
  }));
  const decide::FloorEntries& entries = wish.scope.entries;
  BELAY_RETURN_IF_ERROR(
      WriteIfChanged(ParameterTarget(), Sha256Hex(fmt::to_string(fmt::join(entries, " "))), [&] {
        if (entries.size() > kMaxFloorEntries) {
          spdlog::error(
              "guard: the floor takes {} entries and {} are needed; only the webhook covers the rest",
              kMaxFloorEntries, entries.size());
        }
        floor_current_ = false;
        {
          const std::scoped_lock lock(mutex_);
          sent_entries_ = entries;
        }
        const nlohmann::json parameter = FloorParameter(entries, placement_.owner_references);
        auto updated = client_.Update(ParameterTarget(), parameter);
        return absl::IsNotFound(updated.status()) ? client_.Create(ParameterTarget().Named(""), parameter)
                                                  : updated;
      }));
  const Layer policy = FloorPolicy(placement_, wish.scope, plurals_);
  BELAY_RETURN_IF_ERROR(WriteIfChanged(PolicyTarget(), policy.digest, [&] {
    floor_current_ = false;
    return client_.Apply(PolicyTarget(), policy.object);
  }));
  // Written once: deleting the binding is break-glass, which the agent must not undo.
  if (bound_) return absl::OkStatus();
  const absl::Status status = audit_ ? client_.Delete(BindingTarget())
                                     : client_.Apply(BindingTarget(), FloorBinding(placement_)).status();
  bound_ = status.ok() || (audit_ && absl::IsNotFound(status));
  return bound_ ? absl::OkStatus() : status;
}

absl::Status Keeper::WriteIfChanged(const kube::Target& target, const std::string& content,
                                    const std::function<absl::StatusOr<nlohmann::json>()>& write) {
  Written& written = written_[target.plural];
  if (written.content == content) return absl::OkStatus();
  written.content.clear();
  BELAY_ASSIGN_OR_RETURN(const nlohmann::json object, write());
  written.content = content;
  written.versions.push_front(kube::Text(object, "/metadata/resourceVersion"));
  if (written.versions.size() > kRememberedVersions) written.versions.pop_back();
  return absl::OkStatus();
}

void Keeper::WatchForEdits() {
  std::vector<kube::Target> targets = {WebhookTarget()};
  if (placement_.has_floor && !audit_) {
    targets.insert(targets.end(), {PolicyTarget(), ParameterTarget(), ProbeTarget(), BindingTarget()});
  }
  for (const kube::Target& target : targets) {
    const auto see = [this, resource = target.plural](const nlohmann::json* object) {
      {
        const std::scoped_lock lock(mutex_);
        seen_[resource] = object == nullptr ? "" : kube::Text(*object, "/metadata/resourceVersion");
        if (resource == BindingTarget().plural && state_.stood_down != (object == nullptr)) {
          state_.stood_down = object == nullptr;
          spdlog::warn(state_.stood_down ? "guard: its binding was deleted, so nothing is refused or repaired"
                                         : "guard: its binding is back");
        }
      }
      Wake();
    };
    const auto recheck = [this, resource = target.plural] {
      {
        const std::scoped_lock lock(mutex_);
        seen_.emplace(resource, "unknown");
      }
      Wake();
    };
    watchers_.emplace_back(
        client_, target, kube::ListOptions{.metadata_only = true},
        kube::WatchHandlers{
            .on_list = [see](const auto& items) { see(items.empty() ? nullptr : items.data()); },
            .on_event =
                [see](kube::Change change, const auto& object) {
                  see(change == kube::Change::kDeleted ? nullptr : &object);
                },
            .on_recovered = recheck});
  }
}

void Keeper::NoticeEdits() {
  std::map<std::string, std::string> seen;
  {
    const std::scoped_lock lock(mutex_);
    seen.swap(seen_);
  }
  for (const auto& [resource, version] : seen) {
    Written& written = written_[resource];
    if (std::ranges::find(written.versions, version) != written.versions.end()) continue;
    written.content.clear();
    floor_current_ = false;
  }
  if (state().stood_down) {
    floor_current_ = webhook_current_ = false;
    Publish(false, false);
  }
}

// A layer that was in force and lags behind a change is still in force.
absl::StatusOr<bool> Keeper::Probe() {
  const GuardState before = state();
  const bool wants_floor = placement_.has_floor && !audit_;
  absl::Status status;
  bool floor = before.floor;
  if (placement_.has_floor && !floor_current_) {
    const auto version = ProbeFloor(client_);
    const std::list<std::string>& versions = written_[ParameterTarget().plural].versions;
    const std::string expected =
        written_[PolicyTarget().plural].content + "-" + (versions.empty() ? "" : versions.front());
    floor_current_ = version.ok() && (wants_floor ? *version == expected : !*version);
    floor = wants_floor && version.ok() && *version && (floor_current_ || before.floor);
    status.Update(version.status());
  }
  bool webhook = before.webhook;
  bool webhook_lags = false;
  if (!webhook_current_) {
    const auto version = ProbeWebhook(client_);
    webhook_current_ = version.ok() && *version == written_[WebhookTarget().plural].content;
    webhook_lags = version.ok() && *version && !webhook_current_;
    webhook = webhook_current_ || (webhook_lags && before.webhook);
    status.Update(version.status());
  }
  Publish(floor, webhook);
  BELAY_RETURN_IF_ERROR(status);
  return (floor_current_ || !placement_.has_floor) && !webhook_lags;
}

void Keeper::Publish(bool floor, bool webhook) {
  metrics_.SetGuardInForce(telemetry::GuardLayer::kFloor, floor);
  metrics_.SetGuardInForce(telemetry::GuardLayer::kWebhook, webhook && !audit_);
  const std::scoped_lock lock(mutex_);
  if (floor != state_.floor) spdlog::info("guard: the floor is {}in force", floor ? "" : "not ");
  if (webhook != state_.webhook) spdlog::info("guard: the webhook is {}answering", webhook ? "" : "not ");
  state_.floor = floor;
  state_.webhook = webhook;
}

}  // namespace belay::guard
