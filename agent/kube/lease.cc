#include "agent/kube/lease.h"

#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/kube/watch.h"

namespace belay::kube {
namespace {

using std::chrono::seconds;

constexpr seconds kRequestTimeout{5};
constexpr int kAttempts = 3;

Target LeaseTarget(const std::string& ns, const std::string& name) {
  return {"coordination.k8s.io", "v1", "leases", ns, name, ""};
}

std::string HolderOf(const json& lease) { return Text(lease, "/spec/holderIdentity"); }
std::string VersionOf(const json& lease) { return Text(lease, "/metadata/resourceVersion"); }
seconds DurationOf(const json& lease) { return seconds(Number(lease, "/spec/leaseDurationSeconds")); }

json Claimed(json lease, const LeaseOptions& options, const std::map<std::string, std::string>& annotations) {
  const std::string now = absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone());
  if (HolderOf(lease) != options.holder) {
    const std::int64_t transitions = Number(lease, "/spec/leaseTransitions", -1) + 1;
    lease["spec"]["acquireTime"] = now;
    lease["spec"]["leaseTransitions"] = transitions;
  }
  lease.update({{"apiVersion", "coordination.k8s.io/v1"}, {"kind", "Lease"}});
  lease["metadata"].update(
      {{"name", options.name}, {"annotations", annotations}, {"ownerReferences", options.owner_references}});
  for (const auto& [key, value] : options.labels) lease["metadata"]["labels"][key] = value;
  lease["spec"].update({{"holderIdentity", options.holder},
                        {"leaseDurationSeconds", options.duration.count()},
                        {"renewTime", now}});
  return lease;
}

// Null when there is no such Lease.
absl::Status Read(const Client& client, const LeaseOptions& options, json& lease) {
  absl::StatusOr<json> found = client.Get(LeaseTarget(options.ns, options.name));
  if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
  lease = std::move(found).value_or(json());
  return absl::OkStatus();
}

// Aborted when the Lease is no longer as `lease` shows it.
absl::Status Write(const Client& client, const LeaseOptions& options, const json& wanted, json& lease) {
  const Target target = LeaseTarget(options.ns, options.name);
  absl::StatusOr<json> written =
      lease.is_null() ? client.Create(target, wanted) : client.Update(target, wanted);
  if (absl::IsAlreadyExists(written.status())) return absl::AbortedError(written.status().message());
  BELAY_ASSIGN_OR_RETURN(lease, std::move(written));
  return absl::OkStatus();
}

bool HeldByAnother(const json& lease, const LeaseOptions& options) {
  return !HolderOf(lease).empty() && HolderOf(lease) != options.holder;
}

absl::Status Taken(const json& lease, const LeaseOptions& options) {
  return Aborted("Lease {}/{} is held by {}", options.ns, options.name, HolderOf(lease));
}

}  // namespace

Lease::Lease(Client client, LeaseOptions options)
    : client_(std::move(client)),
      options_(std::move(options)),
      state_(std::make_unique<State>(State{options_.annotations})) {}

Lease::~Lease() {
  if (const absl::Status status = Release(); !status.ok()) {
    spdlog::warn("cannot release Lease {}/{}; it will expire: {}", options_.ns, options_.name,
                 Message(status));
  }
}

absl::Status Lease::Acquire(const std::stop_token& stop) {
  const Client client = client_.WithStop(stop).WithTimeout(kRequestTimeout);
  std::string expired_version;
  std::string awaited;
  while (true) {
    absl::Status status = Take(client, expired_version);
    if (absl::IsUnavailable(status)) {
      spdlog::warn("cannot take Lease {}/{} yet: {}", options_.ns, options_.name, Message(status));
      Pause(seconds(2), stop);
      continue;
    }
    if (!absl::IsAborted(status)) return status;
    const json seen = state_.Take()->object;
    if (!HeldByAnother(seen, options_)) continue;
    if (std::exchange(awaited, HolderOf(seen)) != HolderOf(seen) && options_.on_waiting)
      options_.on_waiting(awaited);

    // Its renewTime is by another machine's clock, so it has expired only once it has stayed unchanged for
    // its whole duration by this one's.
    const auto deadline = Clock::now() + DurationOf(seen);
    status = WaitFor(client, LeaseTarget(options_.ns, options_.name), deadline, stop, [&](const json* lease) {
      return lease == nullptr || VersionOf(*lease) != VersionOf(seen);
    });
    if (!status.ok() && !absl::IsDeadlineExceeded(status)) return status;
    if (!status.ok()) expired_version = VersionOf(seen);
  }
}

absl::Status Lease::TryAcquire() { return Take(client_, ""); }

absl::Status Lease::Take(const Client& client, const std::string& expired_version) {
  if (options_.holder.empty()) return InvalidArgument("a Lease's holder needs a name");
  const auto state = state_.Take();
  if (state->held) return Renew(client, *state);
  BELAY_RETURN_IF_ERROR(Read(client, options_, state->object));
  if (HeldByAnother(state->object, options_) && VersionOf(state->object) != expired_version)
    return Taken(state->object, options_);
  BELAY_RETURN_IF_ERROR(
      Write(client, options_, Claimed(state->object, options_, state->annotations), state->object));
  state->held = true;
  renewals_.Post([this] { KeepRenewing(); }, options_.renew_every);
  return absl::OkStatus();
}

absl::Status Lease::Renew(const Client& client, State& state) const {
  for (int attempt = 1; !HeldByAnother(state.object, options_); ++attempt) {
    absl::Status status =
        Write(client, options_, Claimed(state.object, options_, state.annotations), state.object);
    if ((!absl::IsAborted(status) && !absl::IsNotFound(status)) || attempt == kAttempts) return status;
    BELAY_RETURN_IF_ERROR(Read(client, options_, state.object));
  }
  return Taken(state.object, options_);
}

void Lease::KeepRenewing() {
  const std::stop_token stop = renewals_.stop_token();
  auto state = state_.Take();
  const absl::Status status = Renew(client_.WithStop(stop).WithTimeout(kRequestTimeout), *state);
  if (HeldByAnother(state->object, options_)) {
    state->held = false;
    state.reset();
    if (options_.on_lost) options_.on_lost();
    return;
  }
  if (!status.ok() && !stop.stop_requested())
    spdlog::warn("cannot renew Lease {}/{}: {}", options_.ns, options_.name, Message(status));
  renewals_.Post([this] { KeepRenewing(); }, options_.renew_every);
}

absl::Status Lease::SetAnnotations(std::map<std::string, std::string> annotations) {
  const auto state = state_.Take();
  state->annotations = std::move(annotations);
  return state->held ? Renew(client_.WithTimeout(kRequestTimeout), *state) : absl::OkStatus();
}

absl::Status Lease::Release() {
  renewals_.Stop();
  const auto state = state_.Take();
  if (!std::exchange(state->held, false)) return absl::OkStatus();
  // A release usually follows a stop request, which must not cancel it.
  const Client client = client_.WithStop({}).WithTimeout(kRequestTimeout);
  for (int attempt = 1; HolderOf(state->object) == options_.holder; ++attempt) {
    json freed = state->object;
    freed["spec"].erase("holderIdentity");
    freed["metadata"].erase("annotations");
    absl::Status status = Write(client, options_, freed, state->object);
    if (!absl::IsAborted(status) || attempt == kAttempts) return status;
    BELAY_RETURN_IF_ERROR(Read(client, options_, state->object));
  }
  return absl::OkStatus();
}

absl::StatusOr<LeaseState> ReadLease(const Client& client, const std::string& ns, const std::string& name) {
  BELAY_ASSIGN_OR_RETURN(const json lease, client.Get(LeaseTarget(ns, name)));
  return LeaseState{.holder = HolderOf(lease), .annotations = TextMap(lease, "/metadata/annotations")};
}

}  // namespace belay::kube
