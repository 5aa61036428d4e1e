#include "tests/simulation/agent/policy_writer.h"

namespace belay::simulation {

PolicyWriter::PolicyWriter(const Link& link, runtime::Inventory& inventory, kube::DiscoveryCache& discovery)
    : link_(link),
      inventory_(inventory),
      discovery_(discovery),
      rounds_([this](bool) {
        Write();
        return true;
      }),
      subscription_(inventory.Subscribe([this](const ReleaseKey&) { rounds_.Add(); })) {}

void PolicyWriter::Settle(runtime::Done done) {
  waiters_.push_back(std::move(done));
  rounds_.Add();
}

void PolicyWriter::Pass(const ReleaseKey& key, const std::vector<LiveObject>& objects,
                        const std::string& user, runtime::Done done) {
  bool waits = false;
  for (const LiveObject& object : objects) {
    const auto refuses = [&](const auto& parameter) {
      return core::PolicyMayRefuse(*parameter, object, user);
    };
    if (!in_force_.empty() && std::ranges::none_of(in_force_, refuses)) continue;
    planner_.Pass(key, object, Now());
    waits = true;
  }
  waits ? Settle(std::move(done)) : done(absl::OkStatus());
}

absl::Status PolicyWriter::AwaitSettled() {
  std::optional<absl::Status> result;
  Settle([&](absl::Status status) { result = std::move(status); });
  link_.world.scheduler.Until([&] { return result.has_value(); });
  return result.value_or(absl::OkStatus());
}

void PolicyWriter::Write() {
  World& world = link_.world;
  const std::vector<runtime::Done> waiters = std::exchange(waiters_, {});
  const Time now = Now();
  const core::GuardPlan& plan =
      planner_.Plan(inventory_.All(), inventory_.live_data(), discovery_.Get(), now);
  const Time next_change = plan.next_change;
  std::optional<Guard>& guard = world.cluster.guard;
  absl::Status status = link_.crashed ? absl::CancelledError("belay has crashed") : absl::OkStatus();
  if (status.ok() &&
      (in_force_.empty() || in_force_.back() != plan.parameter || guard->plan.scope != plan.scope)) {
    if (!in_force_.empty()) in_force_.push_back(plan.parameter);
    status = link_.Wait(world.Has(Fault::kLatePolicy) ? world.Between(500, 3000) : world.Between(2, 60));
    if (status.ok()) guard = {plan};
    in_force_ = {plan.parameter};
  }
  if (status.ok()) {
    guard->planned = now;
    if (next_change != Time::max()) rounds_.Add({}, next_change - Now());
  }
  for (const runtime::Done& done : waiters) done(status);
}

}  // namespace belay::simulation
