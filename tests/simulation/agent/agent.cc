#include "tests/simulation/agent/agent.h"

#include <absl/cleanup/cleanup.h>

#include "adapters/argocd/adapter.h"
#include "adapters/fleet/adapter.h"
#include "adapters/flux/adapter.h"
#include "adapters/k3s/adapter.h"
#include "adapters/sveltos/adapter.h"
#include "agent/base/status.h"
#include "agent/operations/runner/runner.h"
#include "agent/runtime/inventory_sync.h"
#include "agent/sources/sources.h"
#include "agent/trash/controller.h"
#include "tests/simulation/agent/environment.h"
#include "tests/simulation/agent/policy_writer.h"
#include "tests/simulation/agent/reviews.h"

namespace belay::simulation {

// Put together in the order of agent/daemon/agent.cc.
class Agent::Process {
 public:
  Process(World& world, Disk& disk)
      : link{world},
        client(kube::Config{.server = "https://cluster.invalid"}, RestApi(link)),
        discovery_(client),
        environment_(MakeEnvironment(link, disk)),
        journal_(MakeJournal(link, disk, [this](const std::string& id) { Report(id); })),
        inventory(*environment_, runtime::kDefaultKeptRevisions) {}

  // Returns once it has crashed.
  void Live() {
    AddSources();
    if (const absl::Status loaded = inventory.Load(); !loaded.ok()) throw std::runtime_error(Message(loaded));
    while (!discovery_.Refresh().ok() || !inventory.RefreshRules("").ok()) {
      if (!link.Wait(Seconds(1)).ok()) return;
    }
    runtime::InventorySync sync(client, inventory, discovery_);
    if (!sync.WaitUntilSynced(stop.get_token())) return;

    std::optional<trash::Controller> own_trash;
    if (link.world.options.trash) {
      using enum trash::HoldScope;
      trash_ = &own_trash.emplace(client, inventory, discovery_,
                                  trash::Options{link.world.holds_unjudged ? kUnjudged : kMarked});
      before_deletion = [this](const admission::Deletion& deletion, runtime::Done done) {
        trash_ == nullptr ? done(absl::OkStatus()) : trash_->BeforeDeletion(deletion, std::move(done));
      };
    }
    const absl::Cleanup stopping = [this] { trash_ = nullptr; };
    PolicyWriter policy(link, inventory, discovery_);
    const auto policy_control = inventory.SetPolicyControl(
        {std::bind_front(&PolicyWriter::Settle, &policy), std::bind_front(&PolicyWriter::Pass, &policy)});
    operations::Context context{client, inventory, discovery_, *journal_, Metrics()};
    context.settle_guard = [&] { return policy.AwaitSettled(); };
    context.trash = trash_;
    context.find_helm_processes = [&world = link.world](const ReleaseKey&) {
      return std::vector<std::string>(world.alice.alive() ? 1 : 0, "helm is running");
    };
    if (link.world.options.as_json) webhook.emplace(inventory, Metrics(), before_deletion);
    operations::Runner own_runner(context, "");
    runner = &own_runner;
    if (const absl::Status loaded = runner->Load(); !loaded.ok()) throw std::runtime_error(Message(loaded));
    const operations::ReleaseReconciler reconciler(context, own_runner);

    // The webhook's path is new at each start.
    up = policy.AwaitSettled().ok();
    if (up) link.world.referee.AgentStarted();
    link.world.scheduler.Until([this] { return link.crashed && calls == 0; });
    for (const auto& operation : runner->All()) operation->Cancel();
  }

  Link link;
  const kube::Client client;

 private:
  static telemetry::Metrics& Metrics() {
    static telemetry::Metrics metrics;
    return metrics;
  }

  void AddSources() {
    const World& world = link.world;
    std::unique_ptr<runtime::Source> records = sources::HelmRecords(client);
    inventory.AddSource(world.options.as_json ? std::move(records)
                                              : WithQuickReads(link, std::move(records)));
    if (world.engine.is_fleet())
      inventory.engines().Add(adapters::fleet::MakeAdapter(client, kFleetNamespace));
    if (world.engine.is_sveltos())
      inventory.engines().Add(
          std::move(adapters::sveltos::MakeAdapters(client, client, {false, "mgmt", "edge"}).front()));
    if (world.engine.kind == EngineKind::kK3s) inventory.engines().Add(adapters::k3s::MakeAdapter(client));
    if (world.engine.kind == EngineKind::kFlux) inventory.engines().Add(adapters::flux::MakeAdapter(client));
    if (!world.cluster.tracked) return;
    auto argo = adapters::argocd::MakeAdapter(client, {.argocd_namespace = kKey.ns}).value();
    inventory.AddSource(sources::TrackedObjects(dynamic_cast<const runtime::Tracker&>(*argo), discovery_));
    inventory.engines().Add(std::move(argo));
  }

  // Shows the referee what anyone who follows the operation would see.
  void Report(const std::string& id) {
    const std::shared_ptr<operations::Operation> operation = runner->Find(id);
    Referee& referee = link.world.referee;
    if (id == started_ && !operation->done()) return;
    const v1::Operation state = operation->snapshot();
    const operations::Ticket& ticket = operation->ticket();
    if (state.state() == v1::Operation::STATE_QUEUED) return referee.OperationQueued(id);
    if (operation->done()) return id == started_ ? referee.OperationEnded(state) : void();
    started_ = id;
    link.world.belay.role = ticket.request.has_teardown() ? Role::kTeardown
                            : ticket.request.has_let_go() ? Role::kLetGo
                                                          : Role::kRecovery;
    referee.OperationStarted(state, ticket.request, ticket.automatic);
  }

  kube::DiscoveryCache discovery_;
  const std::unique_ptr<runtime::Environment> environment_;
  const std::unique_ptr<journal::Journal> journal_;
  trash::Controller* trash_ = nullptr;
  std::string started_;  // The id of the latest operation to start.

 public:
  runtime::Inventory inventory;
  admission::BeforeDeletion before_deletion;
  std::optional<admission::Webhook> webhook;
  operations::Runner* runner = nullptr;
  std::stop_source stop;
  bool up = false;
  int calls = 0;  // It is not taken apart while a person's is under way.
};

bool Agent::up() const { return process_ != nullptr && process_->up; }

bool Agent::IsBusy() const { return up() && process_->runner->IsBusy(kKey); }

void Agent::Start() {
  if (running() || world_.over) return;
  const auto process = std::make_shared<Process>(world_, disk_);
  process_ = process.get();
  world_.scheduler.Post([process] { process->Live(); }, {});
}

void Agent::Crash() {
  if (!running()) return;
  world_.referee.AgentCrashed();
  world_.trash_referee.AgentCrashed();
  ++crashes_;
  process_->link.crashed = true;
  std::exchange(process_, nullptr)->stop.request_stop();
}

void Agent::LoseJournal() {
  disk_ = {};
  world_.referee.JournalLost();
  world_.trash_referee.JournalLost();
}

std::optional<Verdict> Agent::Review(const Admission& request, Milliseconds timeout) {
  if (!up()) return std::nullopt;
  const Clock::time_point deadline = Clock::now() + timeout;
  const int crashes = crashes_;
  const auto answer = std::make_shared<std::optional<Verdict>>();
  // Either the request is lost on its way, or the answer is.
  const bool unreachable = world_.Has(Fault::kUnreachableWebhook);
  if (!unreachable || (!world_.options.scripted && world_.random.OneIn(2))) {
    const auto on_verdict = [answer](Verdict verdict) { *answer = std::move(verdict); };
    if (process_->inventory.lag() > Clock::duration()) world_.Count(Seen::kJudgedBehindWatch);
    process_->webhook ? ReviewAsJson(world_.cluster, request, timeout, *process_->webhook, on_verdict)
                      : ReviewAsValues(world_.cluster, request, timeout, process_->inventory,
                                       process_->before_deletion, on_verdict);
  }
  ++world_.reviews;
  world_.scheduler.Until([&] { return (answer->has_value() && !unreachable) || crashes != crashes_; },
                         deadline);
  --world_.reviews;
  if (crashes != crashes_) return std::nullopt;
  if (unreachable) {
    world_.Count(Seen::kWebhookTimedOut);
    return std::nullopt;
  }
  if (!*answer) world_.referee.VerdictMissed(request.client);
  if (Clock::now() - (deadline - timeout) > Seconds(1)) world_.Count(Seen::kSlowVerdict);
  return *answer;
}

absl::StatusOr<v1::Plan> Agent::Plan(const v1::PlanRequest& request) {
  if (!up()) return absl::UnavailableError("the agent is down");
  Process& process = *process_;
  ++process.calls;
  const absl::Cleanup returned = [&] { --process.calls; };
  absl::StatusOr<v1::Plan> plan = process.runner->Plan({"carol", process.client}, request);
  return process.link.crashed ? absl::UnavailableError("the agent is down") : std::move(plan);
}

absl::Status Agent::Perform(const v1::PlanRequest& request, const std::string& plan_digest) {
  if (!up()) return absl::UnavailableError("the agent is down");
  Process& process = *process_;
  ++process.calls;
  const absl::Cleanup returned = [&] { --process.calls; };
  v1::OperationOptions options;
  options.set_plan_digest(plan_digest);
  BELAY_ASSIGN_OR_RETURN(const auto operation,
                         process.runner->Submit({"carol", process.client}, request, options));
  world_.scheduler.Until([&] { return operation->done() || process.link.crashed; });
  if (process.link.crashed) return absl::UnavailableError("the agent is down");
  const v1::Operation state = operation->snapshot();
  return state.has_failure() ? operations::ToStatus(state.failure()) : absl::OkStatus();
}

void Agent::CheckObjects() { process_->inventory.CheckObjects(kKey); }

ReleaseSnapshot Agent::Status() const { return process_->inventory.Get(kKey); }

}  // namespace belay::simulation
