#include "tests/simulation/agent/mishaps.h"

#include <algorithm>
#include <chrono>

#include "tests/simulation/agent/api_server.h"

namespace belay::simulation {
namespace {

template <typename Items>
auto Pick(World& world, const Items& items) {
  return items.at(world.random.Below(static_cast<int>(items.size())));
}

// The next version of the chart gains or loses an object or a hook.
Chart NextChart(World& world) {
  world.engine.chart.flip(kConfig + world.random.Below(kOrder - kConfig));
  return world.engine.chart;
}

Client* IdlePerson(World& world) {
  Client& person = world.random.OneIn(2) ? world.alice : world.bob;
  return person.steps.alive() || world.cluster.tracked ? nullptr : &person;
}

void Upgrade(World& world) {
  const Chart chart = NextChart(world);
  Engine& engine = world.engine;
  if (engine.kind != EngineKind::kNone && !world.random.OneIn(4)) {
    world.Say("the engine is to deploy {}", Listing{chart});
    engine.wanted = true;
    engine.applied = engine.failing = false;
    world.referee.Interfered();
  } else if (Client* person = IdlePerson(world)) {
    world.Say("{} runs helm upgrade --install", person->name);
    person->steps = HelmDeploy(world, *person, chart, RandomFlags(world.random));
  }
}

void RollBack(World& world) {
  Client* person = IdlePerson(world);
  if (person == nullptr || world.cluster.Last() == nullptr) return;
  const int target = world.cluster.Last()->revision - world.random.Below(3);
  world.Say("{} runs helm rollback {}", person->name, target);
  person->steps = HelmRollback(world, *person, target, {});
}

void Uninstall(World& world) {
  Client* person = IdlePerson(world);
  if (person == nullptr) return;
  const HelmFlags flags = RandomFlags(world.random);
  world.Say("{} runs helm uninstall{}{}", person->name, flags.no_hooks ? " --no-hooks" : "",
            flags.keep_history ? " --keep-history" : "");
  person->steps = HelmUninstall(world, *person, flags);
}

void UnsettleEngine(World& world) {
  Engine& engine = world.engine;
  if (engine.kind == EngineKind::kNone) return;
  const int change = world.random.Below(6);
  engine.paused = change == 0 && !engine.paused;
  engine.readable = change != 1;
  engine.mistaken = change == 2;
  if (change >= 3) engine.wanted = false;
  world.Say("the engine: wanted {}, paused {}, readable {}, mistaken {}", engine.wanted, engine.paused,
            engine.readable, engine.mistaken);
  world.referee.Interfered();
}

void KillWriter(World& world) {
  Client& victim = *Pick(world, world.Writers());
  if (!victim.steps.alive()) return;
  world.Say("{} is killed", victim.name);
  world.Count(Seen::kHelmKilled);
  victim.Kill();
}

void CrashAgent(World& world) {
  if (!world.agent.up()) return;
  world.agent.Crash();
  if (world.random.OneIn(4)) world.agent.LoseJournal();
}

void GrantPermit(World& world) {
  Cluster& cluster = world.cluster;
  const Part part = world.random.OneIn(3) ? Pick(world, kDataParts) : kPartCount;
  const Seconds life(world.random.OneIn(2) ? 15 : 600);
  Permit& permit = cluster.permits.emplace_back(Permit{.name = std::to_string(cluster.NextId()),
                                                       .release = kKey,
                                                       .created = cluster.now,
                                                       .expires = cluster.now + life});
  if (part != kPartCount) permit.objects.push_back({.kind = RefOf(part).kind, .name = RefOf(part).name});
  world.Say("permit {} covers {} for {} s", permit.name,
            part == kPartCount ? "the release" : RefOf(part).name, life.count());
  world.referee.Permitted(part, permit.expires);
}

void DeleteByHand(World& world) {
  const Part part = Pick(world, kManifestParts);
  Object& object = world.cluster.objects.at(part);
  if (object.exists() && world.random.OneIn(8)) {
    world.Say("{} is annotated belay.dev/allow-delete", RefOf(part).name);
    object.allow_delete = true;
  }
  DeleteObject(world, world.kubectl, part);
}

// As a restore of etcd or a stray script would, with no admission.
void DamageHistory(World& world) {
  Cluster& cluster = world.cluster;
  if (cluster.records.empty()) return;
  world.referee.Interfered();
  const int damage = world.random.Below(4);
  const int victim =
      std::next(cluster.records.begin(), world.random.Below(static_cast<int>(cluster.records.size())))->first;
  for (const auto& [revision, secret] : cluster.records) {
    if (damage == 0 || revision == victim) world.agent.RecordChanged(revision);
  }
  Secret& secret = cluster.records.at(victim);
  if (damage == 0) {
    world.Say("every record is lost");
    cluster.records.clear();
  } else if (damage == 1) {
    world.Say("record {} is lost", victim);
    cluster.records.erase(victim);
  } else if (damage == 2) {
    world.Say("record {} is corrupted", victim);
    secret.corrupt = true;
    secret.version = cluster.NextId();
  } else if (secret.status == HelmStatus::kSuperseded) {
    world.Say("record {} is deployed again", victim);
    secret.status = HelmStatus::kDeployed;
    secret.version = cluster.NextId();
  }
  if (const Secret* last = cluster.Last()) cluster.install = last->install;
  world.referee.RecordsChanged();
}

void ToggleNodes(World& world) {
  world.cluster.has_nodes = !world.cluster.has_nodes;
  world.Say("the nodes {}", world.cluster.has_nodes ? "come" : "go");
  world.referee.Interfered();
}

void PlaceOrder(World& world) {
  if (world.cluster.objects[kCrd].exists()) ApplyObject(world, world.kubectl, kOrder);
}

// Helm sends its requests back to back, so nothing stalls between two of them.
void LetTimePass(World& world) {
  const auto writers = world.Writers();
  if (std::ranges::any_of(writers, [](const Client* helm) { return helm->steps.busy(); })) return;
  constexpr std::array kSpans = {Seconds(20), Seconds(90), Seconds(900), Seconds(7200)};
  world.cluster.now += Pick(world, kSpans);
  world.Say("time has passed");
  if (world.agent.up()) world.agent.Watch(true);
}

bool AgentIsFree(World& world) { return world.agent.up() && !world.agent.operation().steps.alive(); }

void AskForRecovery(World& world) {
  if (AgentIsFree(world) && !world.cluster.tracked) world.agent.RequestRecovery(false);
}

void AskForTeardown(World& world) {
  if (!AgentIsFree(world)) return;
  TeardownRequest request;
  request.crds = world.random.OneIn(2);
  request.skip_unrunnable_hooks = world.random.OneIn(2);
  request.abandon_blocked = world.random.OneIn(2);
  world.agent.RequestTeardown(request);
}

struct Mishap {
  int weight;
  void (*cause)(World&);
};

constexpr auto kMishaps = std::to_array<Mishap>({{7, Upgrade},
                                                 {1, RollBack},
                                                 {4, Uninstall},
                                                 {3, UnsettleEngine},
                                                 {6, KillWriter},
                                                 {2, CrashAgent},
                                                 {2, GrantPermit},
                                                 {2, DeleteByHand},
                                                 {2, DamageHistory},
                                                 {1, ToggleNodes},
                                                 {2, PlaceOrder},
                                                 {2, LetTimePass},
                                                 {3, AskForRecovery},
                                                 {2, AskForTeardown}});

}  // namespace

Chart RandomChart(Random& random) {
  Chart chart(random.Below(1 << kOrder));
  if (random.OneIn(4)) {
    for (const Part part : kDataParts) chart.reset(part);
  }
  return chart.set(kOperator);
}

HelmFlags RandomFlags(Random& random) {
  HelmFlags flags;
  flags.atomic = random.OneIn(3);
  flags.cleanup_on_fail = random.OneIn(3);
  flags.no_hooks = random.OneIn(4);
  flags.keep_history = random.OneIn(5);
  flags.max_history = random.OneIn(2) ? 2 : 10;
  return flags;
}

void CauseMishap(World& world) {
  int total = 0;
  for (const Mishap& mishap : kMishaps) total += mishap.weight;
  int draw = world.random.Below(total);
  for (const Mishap& mishap : kMishaps) {
    draw -= mishap.weight;
    if (draw < 0) return mishap.cause(world);
  }
}

}  // namespace belay::simulation
