#include "tests/simulation/agent/scenario.h"

#include <algorithm>

#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/mishaps.h"

namespace belay::simulation {
namespace {

constexpr int kStormSteps = 120;
constexpr int kStepsToFinish = 300;

class Scenario {
 public:
  explicit Scenario(World& world) : world_(world), random_(world.random), agent_(world.agent) {}

  void Run() {
    SetUp();
    for (int step = 0; step < kStormSteps && !world_.referee.violation(); ++step) Step();
    if (!world_.referee.violation()) CalmDown();
    if (!world_.referee.violation() && !world_.cluster.tracked) ProveUpgradable();
  }

 private:
  void SetUp() {
    Engine& engine = world_.engine;
    engine.kind = static_cast<EngineKind>(random_.Below(static_cast<int>(EngineKind::kArgoCd) + 1));
    engine.chart = RandomChart(random_);
    engine.flags = {.atomic = random_.OneIn(4), .max_history = 2};
    world_.cluster.tracked = engine.kind == EngineKind::kArgoCd;
    world_.controller.helm4 = engine.kind == EngineKind::kFleet || engine.kind == EngineKind::kSveltos;
    world_.alice.helm4 = random_.OneIn(2);
    world_.bob.helm4 = random_.OneIn(2);
    if (random_.OneIn(3)) world_.cluster.policy.emplace().settings.teardown.unattended = true;
    watch_odds_ = random_.OneIn(3) ? 16 : 4;
    world_.Say("engine \"{}\"; Helm {} for alice, {} for bob; unattended teardown {}", NameOf(engine.kind),
               world_.alice.helm4 ? 4 : 3, world_.bob.helm4 ? 4 : 3, world_.cluster.policy.has_value());

    agent_.Start();
    Client& installer = engine.kind == EngineKind::kNone ? world_.alice : world_.controller;
    installer.steps =
        &installer == &world_.alice ? HelmDeploy(world_, installer, engine.chart, {}) : Reconcile(world_);
    // The other runs meet their mishaps during the first install.
    if (random_.OneIn(3)) return;
    Finish(installer);
    agent_.Watch(true);
  }

  void Step() {
    if (random_.OneIn(5)) CauseMishap(world_);
    if (!world_.controller.steps.alive() && random_.OneIn(8)) world_.controller.steps = Reconcile(world_);
    for (Client* client : world_.Writers()) {
      if (client->steps.alive() && !random_.OneIn(3)) client->steps.Step();
    }
    if (random_.OneIn(2)) RunControllers(world_);
    if (!agent_.up()) {
      if (random_.OneIn(15)) agent_.Start();
      return;
    }
    if (random_.OneIn(watch_odds_)) {
      agent_.Watch(random_.OneIn(2));
      agent_.Attend();
    }
    if (!random_.OneIn(4)) agent_.operation().steps.Step();
  }

  bool Finish(Client& client) {
    for (int step = 0; step < kStepsToFinish && client.steps.alive(); ++step) {
      client.steps.Step();
      RunControllers(world_);
    }
    return !client.steps.alive();
  }

  void FinishOperation() {
    if (Finish(agent_.operation())) return;
    world_.referee.Fail(Invariant::kTeardownEnds, "it neither ends nor says what it waits for");
  }

  void CalmDown() {
    world_.Say("the mishaps are over");
    for (Client* client : world_.Writers()) client->Kill();
    if (!agent_.up()) agent_.Start();
    FinishOperation();
    world_.calm = world_.cluster.has_nodes = world_.engine.readable = true;
    world_.cluster.now += Seconds(90);
    RunControllers(world_);
    RunControllers(world_);
    agent_.Watch(true);
  }

  // A person follows docs/recovery.md, and then upgrades to a chart that drops nothing.
  void ProveUpgradable() {
    Cluster& cluster = world_.cluster;
    agent_.RequestRecovery(world_.engine.Says(world_).working);
    FinishOperation();
    const std::map<int, Secret> records = cluster.records;
    for (const auto& [revision, secret] : records) {
      if (!secret.corrupt) continue;
      DeleteRecord(world_, world_.kubectl, revision);
      agent_.RequestRecovery(world_.engine.Says(world_).working);
      FinishOperation();
    }

    Chart chart;
    chart.set(kOperator);
    for (const auto& [revision, secret] : cluster.records) chart |= secret.chart;
    const HelmStatus status = cluster.Last() == nullptr ? HelmStatus::kUnknown : cluster.Last()->status;
    Client& person = world_.alice;
    person.reliable = true;
    person.steps = HelmDeploy(world_, person, chart, {});
    if (Finish(person) && person.ok) return world_.Count(Seen::kUpgradedAtEnd);
    world_.referee.Fail(
        Invariant::kEndsUpgradable,
        fmt::format("after belay recover, Helm cannot upgrade a release that is {}", ToString(status)));
  }

  World& world_;
  Random& random_;
  Agent& agent_;
  int watch_odds_ = 1;
};

}  // namespace

std::optional<Violation> RunScenario(std::uint64_t seed, Tally& tally, bool trace) {
  World world(seed, tally, trace);
  Scenario(world).Run();
  return world.referee.violation();
}

}  // namespace belay::simulation
