#include "tests/simulation/agent/run.h"

#include "agent/core/diagnose.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/convergence.h"
#include "tests/simulation/agent/mishaps.h"
#include "tests/simulation/agent/people.h"
#include "tests/simulation/agent/trash_story.h"

namespace belay::simulation {
namespace {

constexpr int kMishapsInARun = 11;
// One run in this many takes records and reviews as JSON, and one is five times as long.
constexpr int kJsonEvery = 16;
constexpr int kLongEvery = 25;
constexpr std::chrono::minutes kLongestOperation{7};

class Story {
 public:
  explicit Story(World& world) : world_(world), random_(world.random), agent_(world.agent) {}

  void Tell() {
    SetUp();
    world_.on_request = std::bind_front(Ambush, std::ref(world_));
    const int mishaps = kMishapsInARun * (random_.OneIn(kLongEvery) ? 5 : 1);
    for (int i = 0; i < mishaps && !world_.referee.violation(); ++i) {
      CauseMishap(world_);
      world_.scheduler.Sleep(world_.Between(0, random_.OneIn(2) ? 500 : 2500));
    }
    // An engine that converges leaves nothing stuck, so a run proves one or the other.
    const bool engine_goes_on =
        world_.cluster.tracked || (world_.engine.kind != EngineKind::kNone && random_.OneIn(2));
    if (!world_.referee.violation()) CalmDown(engine_goes_on);
    if (!world_.referee.violation()) engine_goes_on ? ProveConvergence(world_) : ProveUpgradable();
  }

 private:
  void SetUp() {
    Engine& engine = world_.engine;
    engine.chart = RandomChart(random_);
    engine.flags = {.atomic = random_.OneIn(4), .max_history = 2};
    // Three runs in ten have no engine.
    const int kind = random_.Below(std::ssize(kEngineNames) + 2);
    SetUpEngine(world_, kind < std::ssize(kEngineNames) ? static_cast<EngineKind>(kind) : EngineKind::kNone);
    Cluster& cluster = world_.cluster;
    cluster.replicas = 1 + random_.Below(2);
    cluster.deletes_claims = random_.OneIn(2);
    cluster.bound_claim = random_.OneIn(2) ? kClaim : kFirstReplicaClaim;
    world_.Say("{} replicas; whenDeleted: {}; the volume is for {}", cluster.replicas,
               cluster.deletes_claims ? "Delete" : "Retain", RefOf(cluster.bound_claim).name);
    world_.alice.helm4 = random_.OneIn(2);
    world_.bob.helm4 = random_.OneIn(2);
    if (random_.OneIn(3)) SetPolicy(world_, {.teardown = {.unattended = true}});
    world_.Say("engine {}; Helm {} for alice, {} for bob; unattended teardown {}; as JSON {}",
               kEngineNames.at(static_cast<std::size_t>(engine.kind)), world_.alice.helm4 ? 4 : 3,
               world_.bob.helm4 ? 4 : 3, !world_.cluster.policies.empty(), world_.options.as_json);

    agent_.Start();
    world_.scheduler.Until([&] { return agent_.up(); });
    Client& installer = engine.kind == EngineKind::kNone ? world_.alice : world_.controller;
    if (engine.kind == EngineKind::kNone) {
      world_.Start(installer, [&world = world_] { HelmDeploy(world, world.alice, world.engine.chart, {}); });
    } else {
      RunEngine(world_);
    }
    // The other runs meet their mishaps during the first install.
    if (random_.OneIn(4)) return;
    world_.scheduler.Until([&] { return !installer.running; });
    if (world_.cluster.objects[kCrd].exists() && random_.OneIn(2))
      CreateObject(world_, world_.customer, kOrder).IgnoreError();
    if (random_.OneIn(8)) SetNodes(world_, false);

    world_.scheduler.Sleep(Seconds(1));
  }

  static void RunEngine(World& world) {
    if (world.over || world.converging || (world.calm && !world.cluster.tracked)) return;
    if (!world.controller.running) world.Start(world.controller, [&world] { Reconcile(world); });
    world.scheduler.Post([&world] { RunEngine(world); }, world.Between(500, 5000));
  }

  void FinishOperations() {
    const Clock::time_point deadline = Clock::now() + kLongestOperation;
    while (!agent_.up() || agent_.IsBusy() || world_.carol.running) {
      if (Clock::now() > deadline)
        return world_.referee.Fail(Invariant::kTeardownEnds, "it neither ends nor says what it waits for");
      world_.scheduler.Sleep(Milliseconds(500));
    }
  }

  // Argo CD goes on, since a teardown may be waiting for it.
  void CalmDown(bool engine_goes_on) {
    world_.Say("the mishaps are over");
    world_.calm = true;
    world_.fault_ends = {};
    world_.hooks = world_.workloads = Outcome::kSucceed;
    if (!world_.cluster.tracked) {
      for (Client* client : world_.Writers()) client->Kill();
      if (!engine_goes_on) {
        world_.engine.wanted = true;
        world_.engine.reinstalls = world_.engine.uninstall_failed = false;
      }
      PublishEngine(world_);
    }
    world_.referee.Interfered();
    agent_.Start();
    FinishOperations();
    if (!world_.cluster.has_nodes) SetNodes(world_, true);
    if (world_.cluster.tracked) return;
    world_.scheduler.Until([&] { return world_.reviews == 0 && !world_.alice.running; });
    world_.Skip(Seconds(90));
    world_.scheduler.Sleep(Seconds(2));
    FinishOperations();
    ReadStatus(false);
    ReadStatus(true);
  }

  void ReadStatus(bool asked) {
    if (asked) agent_.CheckObjects();
    const ReleaseSnapshot status = agent_.Status();
    const core::State state = core::Diagnose(status).state;
    if (state == core::State::kDegraded) world_.referee.Diagnosed(status.release->ledger.missing, asked);
    if (state == core::State::kHealthy) world_.referee.Diagnosed({}, asked);
  }

  void Recover() {
    const bool writer_gone = world_.engine.working();
    world_.Say("carol runs belay recover{}", writer_gone ? " --writer-gone" : "");
    BelayRecover(world_, writer_gone).IgnoreError();
    FinishOperations();
  }

  // A person follows docs/recovery.md, and then upgrades to a chart that neither drops nor recycles data.
  void ProveUpgradable() {
    Cluster& cluster = world_.cluster;
    const auto is_stuck = [](const auto& record) {
      return record.second.corrupt || IsPending(record.second.status) || IsUninstall(record.second.status);
    };
    if (cluster.Deployed() == nullptr || std::ranges::any_of(cluster.records, is_stuck)) Recover();
    const std::map<int, Secret> records = cluster.records;
    for (const auto& [revision, secret] : records) {
      if (!secret.corrupt) continue;
      DeleteRecord(world_, world_.kubectl, revision).IgnoreError();
      Recover();
    }
    // Recovery has answered an uninstall for k3s, and a person who wants to upgrade asks once more.
    if (const Secret* last = cluster.Last();
        last != nullptr && last->description.starts_with("Marked by belay"))
      Recover();

    Chart chart;
    chart.set(kOperator);
    for (const auto& [revision, secret] : cluster.records) chart |= secret.chart;
    chart.reset(kHookClaim);
    SetAdopted(world_, kSecondClaim, false);
    const HelmStatus status = cluster.Last() == nullptr ? HelmStatus::kUnknown : cluster.Last()->status;
    world_.alice.running = true;
    const bool upgraded = HelmDeploy(world_, world_.alice, chart, {});
    world_.alice.running = false;
    if (upgraded) {
      world_.scheduler.Sleep(Seconds(2));
      ReadStatus(false);
      return world_.Count(Seen::kUpgradedAtEnd);
    }
    world_.referee.Fail(
        Invariant::kEndsUpgradable,
        fmt::format("after belay recover, Helm cannot upgrade a release that is {}", ToString(status)));
  }

  World& world_;
  Random& random_;
  Agent& agent_;
};

void PrintWithTime(const std::string& line) {
  fmt::print("{:>9.3f} {}\n", std::chrono::duration<double>(Clock::now() - kStart).count(), line);
}

}  // namespace

std::optional<Violation> RunSeed(std::uint64_t seed, bool trash, Tally& tally, bool trace) {
  World world({.seed = seed,
               .as_json = seed % kJsonEvery == 0,
               .trash = trash,
               .print = trace ? PrintWithTime : nullptr},
              tally);
  world.Run([&] { trash ? TellTrashStory(world) : Story(world).Tell(); });
  return world.referee.violation();
}

}  // namespace belay::simulation
