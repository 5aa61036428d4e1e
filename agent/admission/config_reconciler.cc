#include "agent/admission/config_reconciler.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "agent/admission/setup.h"
#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/kube/object.h"

namespace belay::admission {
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

AdmissionConfigReconciler::AdmissionConfigReconciler(kube::Client client, runtime::Inventory& inventory,
                                                     kube::DiscoveryCache& discovery,
                                                     telemetry::Metrics& metrics, Placement placement,
                                                     bool audit, std::string ca_bundle,
                                                     std::function<void(bool)> on_enforcing)
    : client_(std::move(client)),
      inventory_(inventory),
      discovery_(discovery),
      metrics_(metrics),
      placement_(std::move(placement)),
      audit_(audit),
      on_enforcing_(std::move(on_enforcing)),
      ca_bundle_(std::move(ca_bundle)),
      subscription_(inventory.Subscribe([this](const ReleaseKey&) { Wake(); })),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

AdmissionConfigReconciler::~AdmissionConfigReconciler() = default;

GuardState AdmissionConfigReconciler::state() const {
  const std::scoped_lock lock(mutex_);
  return state_;
}

bool AdmissionConfigReconciler::enforcing() const { return !audit_ && !state().stood_down; }

std::string AdmissionConfigReconciler::fault() const {
  const std::scoped_lock lock(mutex_);
  if (state_.stood_down)
    return "the binding of the admission policy was deleted; restart the agent to guard again";
  const std::string cause = last_error_.empty() ? "" : ": " + last_error_;
  if (placement_.has_policy && !audit_ && !state_.admission_policy)
    return "the admission policy is not in force" + cause;
  if (!state_.webhook) return "the API server does not reach the webhook" + cause;
  return last_error_.empty() ? "" : "the guard cannot be updated" + cause;
}

void AdmissionConfigReconciler::SetCaBundle(std::string ca_bundle) {
  {
    const std::scoped_lock lock(mutex_);
    ca_bundle_ = std::move(ca_bundle);
  }
  Wake();
}

absl::Status AdmissionConfigReconciler::AwaitSettled() {
  std::unique_lock lock(mutex_);
  const std::uint64_t wanted = ++wanted_;
  changed_.notify_all();
  if (changed_.wait_for(lock, 30s, [&] { return settled_ >= wanted; })) return absl::OkStatus();
  return absl::UnavailableError("the API server has not taken up the guard's change" +
                                (last_error_.empty() ? "" : ": " + last_error_));
}

void AdmissionConfigReconciler::Settle(Done done) {
  waits_.Post([this, done = std::move(done)] { done(AwaitSettled()); });
}

void AdmissionConfigReconciler::Pass(const ReleaseKey& key, const std::vector<LiveObject>& objects,
                                     const std::string&, Done done) {
  bool needed = false;
  if (placement_.has_policy && enforcing()) {
    const std::string records = fmt::format("release_{}_{}", key.ns, key.name);
    const std::scoped_lock lock(mutex_);
    for (const LiveObject& object : objects) {
      const auto refuses = [&](const core::PolicyEntries& entries) {
        return core::PolicyMayRefuse(entries, object) ||
               (object.status_label == "deployed" && entries.contains(records));
      };
      if (settled_ > 0 && !refuses(sent_entries_) && !refuses(proven_entries_)) continue;
      passes_[core::PassEntry(key, object.uid)] = Now() + kPassLifetime;
      needed = true;
    }
  }
  needed ? Settle(std::move(done)) : done(absl::OkStatus());
}

void AdmissionConfigReconciler::Wake() {
  const std::scoped_lock lock(mutex_);
  ++wanted_;
  changed_.notify_all();
}

void AdmissionConfigReconciler::Run(const std::stop_token& stop) {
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

AdmissionConfigReconciler::Wish AdmissionConfigReconciler::Plan() {
  const Time now = Now();
  const std::vector<ReleaseSnapshot> snapshots = inventory_.All();
  Wish wish{.scope = core::PlanGuard(snapshots, *inventory_.claims(), *discovery_.Get()),
            .next_change = now + 24h};
  LearnPlurals(wish.scope);
  const auto wake_at = [&](Time time) {
    if (time > now) wish.next_change = std::min(wish.next_change, time);
  };
  for (const ReleaseSnapshot& snapshot : snapshots) {
    for (const Permit& permit : snapshot.permits) wake_at(permit.expires);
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
void AdmissionConfigReconciler::LearnPlurals(const core::GuardScope& scope) {
  bool refreshed = false;
  for (const auto* kinds :
       {&scope.object_kinds, &scope.hook_kinds, &scope.policy_hook_kinds, &scope.policy_data_kinds}) {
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

absl::Status AdmissionConfigReconciler::Write(const Wish& wish) {
  absl::Status status = placement_.has_policy ? WritePolicy(wish) : absl::OkStatus();
  const Layer webhook = WebhookConfiguration(placement_, wish.scope, plurals_, wish.ca_bundle);
  status.Update(WriteIfChanged(WebhookTarget(), webhook.digest, [&] {
    webhook_current_ = false;
    return client_.Apply(WebhookTarget(), webhook.object);
  }));
  if (status.ok() && watchers_.empty()) WatchForEdits();
  return status;
}

absl::Status AdmissionConfigReconciler::WritePolicy(const Wish& wish) {
  BELAY_RETURN_IF_ERROR(WriteIfChanged(ProbeTarget(), "present", [&] {
    return client_.Apply(ProbeTarget(), Owned(ProbeTarget(), "ConfigMap", placement_));
  }));
  const core::PolicyEntries& entries = wish.scope.entries;
  BELAY_RETURN_IF_ERROR(
      WriteIfChanged(ParameterTarget(), Sha256Hex(fmt::to_string(fmt::join(entries, " "))), [&] {
        if (entries.size() > kMaxPolicyEntries) {
          spdlog::error(
              "guard: the floor takes {} entries and {} are needed; only the webhook covers the rest",
              kMaxPolicyEntries, entries.size());
        }
        policy_current_ = false;
        {
          const std::scoped_lock lock(mutex_);
          sent_entries_ = entries;
        }
        const nlohmann::json parameter = PolicyParameter(entries, placement_.owner_references);
        auto updated = client_.Update(ParameterTarget(), parameter);
        return absl::IsNotFound(updated.status()) ? client_.Create(ParameterTarget().Named(""), parameter)
                                                  : updated;
      }));
  const Layer policy = AdmissionPolicyObject(placement_, wish.scope, plurals_);
  BELAY_RETURN_IF_ERROR(WriteIfChanged(PolicyTarget(), policy.digest, [&] {
    policy_current_ = false;
    return client_.Apply(PolicyTarget(), policy.object);
  }));
  // Written once: deleting the binding is break-glass, which the agent must not undo.
  if (bound_) return absl::OkStatus();
  const absl::Status status = audit_ ? client_.Delete(BindingTarget())
                                     : client_.Apply(BindingTarget(), PolicyBinding(placement_)).status();
  bound_ = status.ok() || (audit_ && absl::IsNotFound(status));
  return bound_ ? absl::OkStatus() : status;
}

absl::Status AdmissionConfigReconciler::WriteIfChanged(
    const kube::Target& target, const std::string& content,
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

void AdmissionConfigReconciler::WatchForEdits() {
  std::vector<kube::Target> targets = {WebhookTarget()};
  if (placement_.has_policy && !audit_) {
    targets.insert(targets.end(), {PolicyTarget(), ParameterTarget(), ProbeTarget(), BindingTarget()});
  }
  for (const kube::Target& target : targets) {
    const auto see = [this, resource = target.plural](const nlohmann::json* object) {
      const bool before = enforcing();
      {
        const std::scoped_lock lock(mutex_);
        seen_[resource] = object == nullptr ? "" : kube::Text(*object, "/metadata/resourceVersion");
        if (resource == BindingTarget().plural && state_.stood_down != (object == nullptr)) {
          state_.stood_down = object == nullptr;
          spdlog::warn(state_.stood_down ? "guard: its binding was deleted, so nothing is refused or repaired"
                                         : "guard: its binding is back");
        }
      }
      if (on_enforcing_ && resource == BindingTarget().plural && enforcing() != before)
        on_enforcing_(!before);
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

void AdmissionConfigReconciler::NoticeEdits() {
  std::map<std::string, std::string> seen;
  {
    const std::scoped_lock lock(mutex_);
    seen.swap(seen_);
  }
  for (const auto& [resource, version] : seen) {
    Written& written = written_[resource];
    if (std::ranges::find(written.versions, version) != written.versions.end()) continue;
    written.content.clear();
    policy_current_ = false;
  }
  if (state().stood_down) {
    policy_current_ = webhook_current_ = false;
    Publish(false, false);
  }
}

// A layer that was in force and lags behind a change is still in force.
absl::StatusOr<bool> AdmissionConfigReconciler::Probe() {
  const GuardState before = state();
  const bool wants_policy = placement_.has_policy && !audit_;
  absl::Status status;
  bool admission_policy = before.admission_policy;
  if (placement_.has_policy && !policy_current_) {
    const auto version = ProbePolicy(client_);
    const std::list<std::string>& versions = written_[ParameterTarget().plural].versions;
    const std::string expected =
        written_[PolicyTarget().plural].content + "-" + (versions.empty() ? "" : versions.front());
    policy_current_ = version.ok() && (wants_policy ? *version == expected : !*version);
    admission_policy =
        wants_policy && version.ok() && *version && (policy_current_ || before.admission_policy);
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
  Publish(admission_policy, webhook);
  BELAY_RETURN_IF_ERROR(status);
  return (policy_current_ || !placement_.has_policy) && !webhook_lags;
}

void AdmissionConfigReconciler::Publish(bool admission_policy, bool webhook) {
  metrics_.SetGuardInForce(telemetry::GuardLayer::kAdmissionPolicy, admission_policy);
  metrics_.SetGuardInForce(telemetry::GuardLayer::kWebhook, webhook && !audit_);
  const std::scoped_lock lock(mutex_);
  if (admission_policy != state_.admission_policy)
    spdlog::info("guard: the floor is {}in force", admission_policy ? "" : "not ");
  if (webhook != state_.webhook) spdlog::info("guard: the webhook is {}answering", webhook ? "" : "not ");
  state_.admission_policy = admission_policy;
  state_.webhook = webhook;
}

}  // namespace belay::admission
