#include "agent/admission/config_reconciler.h"

#include <spdlog/spdlog.h>

#include "agent/admission/setup.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/model/containers.h"

namespace belay::admission {
namespace {

using namespace std::chrono_literals;

constexpr Seconds kLongestWait = 30s;
// A probe reaches one API server, and each of the others takes up a new policy within a second or so.
constexpr Seconds kTimeForOtherServers = 5s;
constexpr std::size_t kRememberedVersions = 32;
constexpr std::size_t kMaxUnprovenParameters = 8;
constexpr int kQuickAttempts = 80;

// Quick while a change is taking effect, which needs up to a second, and slow once something is wrong.
std::chrono::milliseconds PauseAfter(int attempts) {
  if (attempts < kQuickAttempts) return std::chrono::milliseconds(std::min(2 + 2 * attempts, 40));
  return std::min<std::chrono::milliseconds>(100ms * (attempts - kQuickAttempts + 1), 5s);
}

std::string Because(const std::string& error) { return error.empty() ? "" : ": " + error; }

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
      audit_(audit),
      on_enforcing_(std::move(on_enforcing)),
      placement_(std::move(placement)),
      ca_bundle_(std::move(ca_bundle)),
      subscription_(inventory.Subscribe([this](const ReleaseKey&) {
        const MutexLock lock(mutex_);
        Wake();
      })) {
  const MutexLock lock(mutex_);
  Wake();
}

AdmissionConfigReconciler::~AdmissionConfigReconciler() {
  subscription_.reset();
  rounds_.Stop();
  timers_.Stop();
  watchers_.clear();
  for (auto& [ticket, waiter] : std::exchange(waiters_, {}))
    waiter.done(absl::CancelledError("belay is stopping"));
}

bool AdmissionConfigReconciler::enforcing() const {
  const MutexLock lock(mutex_);
  return !audit_ && !stood_down_;
}

std::string AdmissionConfigReconciler::fault() const {
  const MutexLock lock(mutex_);
  if (stood_down_) return "the binding of the admission policy was deleted; restart the agent to guard again";
  if (placement_.has_policy && !audit_ && !policy_refuses_)
    return "the admission policy is not in force" + Because(last_error_);
  if (!webhook_answers_) return "the API server does not reach the webhook" + Because(last_error_);
  return last_error_.empty() ? "" : "the guard cannot be updated" + Because(last_error_);
}

void AdmissionConfigReconciler::SetCaBundle(std::string ca_bundle) {
  const MutexLock lock(mutex_);
  ca_bundle_ = std::move(ca_bundle);
  Wake();
}

void AdmissionConfigReconciler::Settle(Done done) { Await({.done = std::move(done)}); }

void AdmissionConfigReconciler::Pass(const ReleaseKey& key, const std::vector<LiveObject>& objects,
                                     const std::string& user, Done done) {
  std::vector<LiveObject> refused;
  if (placement_.has_policy && enforcing()) {
    mutex_.lock();
    const std::vector<Parameter> parameters = in_force_;
    mutex_.unlock();
    refused = Filtered(objects, [&](const LiveObject& object) {
      return parameters.empty() || std::ranges::any_of(parameters, [&](const Parameter& parameter) {
               return core::PolicyMayRefuse(*parameter, object, user);
             });
    });
  }
  refused.empty() ? done(absl::OkStatus()) : Await({std::move(done), key, std::move(refused), user});
}

absl::Status AdmissionConfigReconciler::AwaitSettled() {
  Condition answered;
  std::optional<absl::Status> result;
  Settle([&](absl::Status status) {
    const MutexLock lock(mutex_);
    result = std::move(status);
    answered.NotifyAll();
  });
  const MutexLock lock(mutex_);
  answered.Wait(mutex_, [&] { return result.has_value(); });
  return result.value_or(absl::OkStatus());
}

AdmissionConfigReconciler::Ticket AdmissionConfigReconciler::Wake() {
  if (!std::exchange(queued_, true)) rounds_.Post([this] { Reconcile(); });
  return ++wanted_;
}

void AdmissionConfigReconciler::Await(Waiter waiter) {
  const MutexLock lock(mutex_);
  const Ticket ticket = Wake();
  waiters_.emplace(ticket, std::move(waiter));
  const auto give_up = [this, ticket] {
    mutex_.lock();
    const auto late = waiters_.extract(ticket);
    const std::string cause = Because(last_error_);
    mutex_.unlock();
    if (late)
      late.mapped().done(
          absl::UnavailableError("the API server has not taken up the guard's change" + cause));
  };
  timers_.Post(give_up, kLongestWait);
}

void AdmissionConfigReconciler::Reconcile() {
  mutex_.lock();
  queued_ = false;
  for (auto fresh = waiters_.upper_bound(ticket_); fresh != waiters_.end(); ++fresh) {
    for (const LiveObject& object : fresh->second.objects) planner_.Pass(fresh->second.key, object, Now());
  }
  ticket_ = wanted_;
  const bool stood_down = stood_down_;
  const std::string ca_bundle = ca_bundle_;
  for (const auto& [written, version] : std::exchange(watched_, {})) {
    if (!Contains(written->versions, version)) written->content = written->probed = "";
  }
  mutex_.unlock();
  if (Clock::now() >= format_1_until_) {
    format_1_.emplace();
    format_1_until_ = Clock::time_point::max();
    parameter_.content.clear();
  }

  const core::GuardPlan& plan =
      planner_.Plan(inventory_.All(), inventory_.live_data(), discovery_.Get(), Now());
  if (stood_down) {
    policy_.probed = webhook_.probed = "";
    return Conclude(plan, absl::OkStatus(), absl::OkStatus());
  }
  if (placement_.has_policy && !bound_) ChooseSecretsPolicy();
  Render(plan.scope, ca_bundle);
  const absl::Status policy_written = placement_.has_policy ? WritePolicy(plan.parameter) : absl::OkStatus();
  absl::Status status = policy_written;
  status.Update(WriteIfChanged(webhook_, webhook_layer_.digest,
                               [&] { return client_.Apply(kWebhookTarget, webhook_layer_.object); }));
  if (status.ok() && watchers_.empty()) WatchForEdits();
  status.Update(Probe());
  Conclude(plan, status, policy_written);
}

// Rights that were written by hand for an earlier belay lack this policy, and the main one then does its
// work.
void AdmissionConfigReconciler::ChooseSecretsPolicy() {
  const absl::Status tried =
      client_.Apply(kSecretsPolicyTarget, SecretsPolicyObject(placement_), {.dry_run = true}).status();
  const bool apart = !absl::IsPermissionDenied(tried);
  if (std::exchange(placement_.secrets_apart, apart) != apart) rendered_from_ = {};
}

// Only kinds that are served enter a rule. One that was seen stays through an outage of its API group.
void AdmissionConfigReconciler::Render(const core::GuardScope& scope, const std::string& ca_bundle) {
  const core::GuardScope& before = std::get<0>(rendered_from_);
  std::shared_ptr<const Catalog> catalog = discovery_.Get();
  if (rendered_from_ == std::tie(scope, ca_bundle, catalog)) return;
  // A release's kinds may be as new as it is. Records are anyone's to write, so they get few such requests.
  for (const auto kinds : {&core::GuardScope::object_kinds, &core::GuardScope::hook_kinds}) {
    const auto unknown = [&](const GroupKind& kind) {
      return !catalog->Find(kind) && !(before.*kinds).contains(kind);
    };
    if (Clock::now() < next_discovery_ || std::ranges::none_of(scope.*kinds, unknown)) continue;
    discovery_.Refresh().IgnoreError();
    catalog = discovery_.Get();
    next_discovery_ = Clock::now() + 1s;
  }
  for (const auto& [kind, resource] : catalog->resources) plurals_[kind] = resource.plural;
  policy_layer_ = AdmissionPolicyObject(placement_, scope, plurals_);
  webhook_layer_ = WebhookConfiguration(placement_, scope, plurals_, ca_bundle, *catalog);
  rendered_from_ = {scope, ca_bundle, catalog};
}

// The parameter goes first, and holds both formats until the policy that reads format 1 has been replaced.
absl::Status AdmissionConfigReconciler::WritePolicy(const Parameter& parameter) {
  BELAY_RETURN_IF_ERROR(WriteIfChanged(probe_, "present", [&] {
    return client_.Apply(kProbeTarget, Owned(kProbeTarget, "ConfigMap", placement_));
  }));
  if (!format_1_) {
    const absl::StatusOr<json> stored = client_.Get(kParameterTarget);
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(stored.status()));
    format_1_ = Format1KeysToKeep(stored.value_or(json()));
  }
  if (std::exchange(last_parameter_, parameter) != parameter) {
    parameter_.content.clear();
    const MutexLock lock(mutex_);
    if (in_force_.size() >= kMaxUnprovenParameters) in_force_.clear();
    if (!in_force_.empty()) in_force_.push_back(parameter);
  }
  BELAY_RETURN_IF_ERROR(WriteIfChanged(parameter_, "planned", [&] {
    const json secret = ParameterSecret(*parameter, *format_1_, placement_.owner_references);
    auto updated = client_.Update(kParameterTarget, secret);
    return absl::IsNotFound(updated.status()) ? client_.Create(kParameterTarget.Named(""), secret) : updated;
  }));
  // Written once: deleting the binding is break-glass, which the agent must not undo. The main policy comes
  // last, so that its probe speaks for the rest.
  if (!bound_) BELAY_RETURN_IF_ERROR(Bind());
  bound_ = true;
  return WriteIfChanged(policy_, policy_layer_.digest, [&]() -> absl::StatusOr<json> {
    if (placement_.secrets_apart)
      BELAY_RETURN_IF_ERROR(Replace(kSecretsPolicyTarget, SecretsPolicyObject(placement_)).status());
    return Replace(kPolicyTarget, policy_layer_.object);
  });
}

absl::StatusOr<json> AdmissionConfigReconciler::Replace(const kube::Target& target,
                                                        const json& policy) const {
  auto applied = client_.Apply(target, policy);
  // Applying keeps the variables that another manager wrote, as a restore from a backup does.
  if (!absl::IsInvalidArgument(applied.status())) return applied;
  auto replaced = client_.MergePatch(target, policy);
  return replaced.ok() ? replaced : applied;
}

absl::Status AdmissionConfigReconciler::Bind() {
  if (audit_ && placement_.secrets_apart)
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(client_.Delete(kSecretsBindingTarget)));
  if (audit_) return IgnoreNotFound(client_.Delete(kBindingTarget));
  BELAY_ASSIGN_OR_RETURN(const json binding, client_.Apply(kBindingTarget, PolicyBinding(placement_)));
  if (placement_.secrets_apart)
    BELAY_RETURN_IF_ERROR(client_.Apply(kSecretsBindingTarget, SecretsBinding(binding)).status());
  if (const auto warning = client_.Apply(kWarningBindingTarget, WarningBinding(binding)); !warning.ok())
    spdlog::warn("guard: with the agent down, Helm will not say why it is refused: {}",
                 Message(warning.status()));
  return absl::OkStatus();
}

absl::Status AdmissionConfigReconciler::WriteIfChanged(Written& written, const std::string& content,
                                                       const std::function<absl::StatusOr<json>()>& write) {
  if (written.content != content) {
    written.content.clear();
    BELAY_ASSIGN_OR_RETURN(const json object, write());
    written.content = content;
    written.versions.push_back(Text(object, "/metadata/resourceVersion"));
    if (written.versions.size() > kRememberedVersions) written.versions.pop_front();
  }
  const std::string& name = &written == &parameter_ ? written.versions.back() : content;
  if (written.sent.empty() || written.sent.back().first != name) written.sent.emplace_back(name, 0);
  if (written.sent.size() > kRememberedVersions) written.sent.pop_front();
  written.sent.back().second = ticket_;
  return absl::OkStatus();
}

AdmissionConfigReconciler::Ticket AdmissionConfigReconciler::Written::served() const {
  const auto found =
      std::find_if(sent.rbegin(), sent.rend(), [&](const auto& each) { return each.first == probed; });
  return found == sent.rend() ? 0 : found->second;
}

void AdmissionConfigReconciler::WatchForEdits() {
  const auto watch = [this](const kube::Target& target, Written* written) {
    const auto see = [this, written](const json* object) {
      mutex_.lock();
      const bool stood_down = object == nullptr;
      const bool toggled = written == nullptr && std::exchange(stood_down_, stood_down) != stood_down;
      if (written != nullptr)
        watched_[written] = object == nullptr ? "" : Text(*object, "/metadata/resourceVersion");
      Wake();
      mutex_.unlock();
      if (!toggled) return;
      spdlog::warn(stood_down ? "guard: its binding was deleted, so nothing is refused or repaired"
                              : "guard: its binding is back");
      if (on_enforcing_) on_enforcing_(!stood_down);
    };
    kube::WatchHandlers handlers = kube::OnObject(see);
    handlers.on_recovered = [this, written] {
      const MutexLock lock(mutex_);
      watched_.emplace(written == nullptr ? &policy_ : written, "unknown");
      Wake();
    };
    watchers_.emplace_back(client_, target, kube::ListOptions{.metadata_only = true}, std::move(handlers));
  };
  watch(kWebhookTarget, &webhook_);
  if (!placement_.has_policy || audit_) return;
  watch(kPolicyTarget, &policy_);
  watch(kParameterTarget, &parameter_);
  watch(kProbeTarget, &probe_);
  watch(kBindingTarget, nullptr);
}

absl::Status AdmissionConfigReconciler::Probe() {
  absl::Status status;
  if (placement_.has_policy && !(policy_.current() && parameter_.current())) {
    const auto answer = ProbePolicy(client_);
    const std::string version = answer.value_or(std::nullopt).value_or("");
    policy_.probed = version.substr(0, version.find('-'));
    parameter_.probed = version.substr(version.find('-') + 1);
    // In audit mode the policy is as it should be once it refuses nothing.
    if (audit_ && answer.ok() && !*answer && bound_) {
      policy_.probed = policy_.sent.back().first;
      parameter_.probed = parameter_.sent.back().first;
    }
    status = answer.status();
  }
  if (!webhook_.current()) {
    const auto answer = ProbeWebhook(client_);
    webhook_.probed = answer.value_or(std::nullopt).value_or("");
    status.Update(answer.status());
  }
  return status;
}

// Publishes what the round found, answers those who waited for it, and sets the time of the next.
void AdmissionConfigReconciler::Conclude(const core::GuardPlan& plan, const absl::Status& status,
                                         const absl::Status& policy_written) {
  const bool policy_current = !placement_.has_policy || (policy_.current() && parameter_.current());
  const Ticket passed = policy_.served() > 0 ? parameter_.served() : 0;
  Ticket settled = placement_.has_policy ? std::min(passed, policy_.served()) : ticket_;
  // Nobody waits for a webhook that the API server does not reach.
  if (!webhook_.probed.empty() || !status.ok()) settled = std::min(settled, webhook_.served());
  if (passed > 0 && format_1_ && !format_1_->empty())
    format_1_until_ = std::min(format_1_until_, Clock::now() + kTimeForOtherServers);
  const core::PolicyGaps gaps{placement_.has_policy ? plan.left_out : std::map<ReleaseKey, int>(),
                              Message(policy_written)};
  int left_out = 0;
  for (const auto& [key, count] : gaps.left_out) left_out += count;

  Clock::duration pause = std::min<Seconds>(plan.next_change - Now(), 24h);
  pause = std::min(pause, format_1_until_ - Clock::now());
  std::vector<Waiter> answered;
  std::vector<std::string> news;
  std::vector<std::string> errors;
  mutex_.lock();
  // A layer that was in force and lags behind a change is still in force.
  const bool refuses = !audit_ && !policy_.probed.empty() && (policy_refuses_ || policy_current);
  const bool answers = !webhook_.probed.empty() && (webhook_answers_ || webhook_.current());
  if (std::exchange(policy_refuses_, refuses) != refuses)
    news.push_back(fmt::format("the admission policy is {}in force", refuses ? "" : "not "));
  if (std::exchange(webhook_answers_, answers) != answers)
    news.push_back(fmt::format("the webhook is {}answering", answers ? "" : "not "));
  if (std::exchange(last_error_, Message(status)) != Message(status) && !status.ok() &&
      !absl::IsCancelled(status))
    errors.push_back(last_error_);
  if (gaps_.Get().left_out.empty() && left_out > 0)
    errors.emplace_back("the admission policy's parameter is full; run: belay doctor -A");
  gaps_.Set(gaps);
  if (passed == ticket_) in_force_ = {last_parameter_};

  for (auto waiter = waiters_.begin(); waiter != waiters_.end();) {
    if (!stood_down_ && waiter->first > (waiter->second.objects.empty() ? settled : passed)) {
      ++waiter;
      continue;
    }
    if (stood_down_) waiter->second.objects.clear();
    answered.push_back(std::move(waiters_.extract(waiter++).mapped()));
  }
  if (stood_down_ || (status.ok() && policy_current && webhook_.current())) {
    attempts_ = 0;
  } else {
    attempts_ = std::max(attempts_ + 1, status.ok() ? 0 : kQuickAttempts);
    pause = std::min<Clock::duration>(pause, PauseAfter(attempts_));
  }
  if (const Clock::time_point due = Clock::now() + pause; pause < 24h && due < alarm_) {
    alarm_ = due;
    const auto ring = [this, due] {
      const MutexLock lock(mutex_);
      if (alarm_ != due) return;
      alarm_ = Clock::time_point::max();
      Wake();
    };
    timers_.Post(ring, pause);
  }
  mutex_.unlock();

  metrics_.SetGuardInForce(telemetry::GuardLayer::kAdmissionPolicy, refuses);
  metrics_.SetGuardInForce(telemetry::GuardLayer::kWebhook, answers && !audit_);
  metrics_.SetPolicyGaps(left_out, !policy_written.ok());
  for (const std::string& text : news) spdlog::info("guard: {}", text);
  for (const std::string& text : errors) spdlog::error("guard: {}", text);
  for (const Waiter& waiter : answered) {
    const bool left = std::ranges::any_of(waiter.objects, [&](const LiveObject& object) {
      return core::PolicyMayRefuse(*plan.parameter, object, waiter.user);
    });
    waiter.done(left ? ResourceExhausted("the admission policy's parameter is full") : absl::OkStatus());
  }
}

}  // namespace belay::admission
