#include "tests/simulation/agent/mishaps.h"

#include <algorithm>
#include <chrono>

#include "tests/simulation/agent/advice.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/controllers.h"
#include "tests/simulation/agent/people.h"

namespace belay::simulation {
namespace {

template <typename Items>
auto Pick(World& world, const Items& items) {
  return items.at(world.random.Below(static_cast<int>(items.size())));
}

// Most versions of the chart gain or lose an object or a hook.
Chart NextChart(World& world) {
  if (!world.random.OneIn(5)) world.engine.chart.flip(kConfig + world.random.Below(kOrder - kConfig));
  // It stops every upgrade, so charts soon lose it.
  if (world.engine.chart[kHookClaim] && world.random.OneIn(2)) world.engine.chart.reset(kHookClaim);
  if (!world.agent.up() && world.random.OneIn(3)) world.engine.chart.set(kWipeJob);
  return world.engine.chart;
}

Client* IdlePerson(World& world) {
  Client& person = world.random.OneIn(2) ? world.alice : world.bob;
  return person.running || world.cluster.tracked ? nullptr : &person;
}

void LoseNewestRecord(World& world) {
  if (const Secret* last = world.cluster.Last()) DamageHistory(world, Damage::kLose, last->revision);
}

void Soon(World& world, std::function<void(World&)> cause, int within_milliseconds) {
  const auto unless_calm = [&world, cause = std::move(cause)] {
    if (!world.calm && !world.over) cause(world);
  };
  world.scheduler.Post(unless_calm, world.Between(0, within_milliseconds));
}

// Whoever is refused may do what the refusal says, and try again.
void RunCommand(World& world, Client& person, Chart chart, std::function<void(Chart)> command) {
  world.Start(person, [&world, &person, chart, command = std::move(command)]() mutable {
    person.refusal.clear();
    command(chart);
    if (person.refusal.empty() || !world.random.OneIn(3)) return;
    world.Step(person);
    if (!FollowAdvice(world, person, chart)) return;
    world.Wait(person, world.Between(20, 1500));
    command(chart);
  });
}

void Upgrade(World& world) {
  const Chart chart = NextChart(world);
  Engine& engine = world.engine;
  if (engine.kind != EngineKind::kNone && !world.random.OneIn(4)) {
    world.Say("the engine is to deploy {}", NamesIn(chart));
    engine.wanted = true;
    engine.applied = engine.failing = false;
    PublishEngine(world);
    world.referee.Interfered();
  } else if (Client* person = IdlePerson(world)) {
    world.Say("{} runs helm upgrade --install", person->name);
    const HelmFlags flags = RandomFlags(world.random);
    RunCommand(world, *person, chart, [=, &world](Chart next) { HelmDeploy(world, *person, next, flags); });
  }
}

void RollBack(World& world) {
  Client* person = IdlePerson(world);
  if (person == nullptr || world.cluster.Last() == nullptr) return;
  const int target = world.cluster.Last()->revision - world.random.Below(3);
  world.Say("{} runs helm rollback {}", person->name, target);
  RunCommand(world, *person, {}, [=, &world](Chart) { HelmRollback(world, *person, target, {}); });
}

void Uninstall(World& world) {
  Client* person = IdlePerson(world);
  if (person == nullptr) return;
  const HelmFlags flags = RandomFlags(world.random);
  const bool installs_again = world.random.OneIn(3);
  world.Say("{} runs helm uninstall{}{}", person->name, flags.no_hooks ? " --no-hooks" : "",
            flags.keep_history ? " --keep-history" : "");
  if (world.random.OneIn(world.agent.up() ? 12 : 2)) Soon(world, LoseNewestRecord, 100);
  RunCommand(world, *person, {}, [=, &world](Chart) {
    if (HelmUninstall(world, *person, flags) && installs_again)
      HelmDeploy(world, *person, world.engine.chart, {});
  });
}

void UnsettleEngine(World& world) {
  Engine& engine = world.engine;
  if (engine.kind == EngineKind::kNone) return;
  const int change = world.random.Below(5);
  engine.paused = change == 0 && !engine.paused;
  engine.mistaken = change == 1;
  if (engine.mistaken && (engine.kind == EngineKind::kFlux || (engine.is_sveltos() && world.random.OneIn(2))))
    engine.reinstalls = std::exchange(engine.mistaken, false);
  if (change >= 2) engine.wanted = false;
  world.Say("the engine: wanted {}, paused {}, mistaken {}, reinstalls {}", engine.wanted, engine.paused,
            engine.mistaken, engine.reinstalls);
  PublishEngine(world);
  world.referee.Interfered();
}

void KillWriter(World& world) {
  const auto writers = world.Writers();
  const int first = world.random.Below(std::ssize(writers));
  for (std::size_t i = 0; i < writers.size(); ++i) {
    Client& victim = *writers.at((first + i) % writers.size());
    if (!victim.alive()) continue;
    world.Say("{} is killed", victim.name);
    world.Count(Seen::kHelmKilled);
    return victim.role == Role::kEngine ? RestartEngine(world) : victim.Kill();
  }
}

void TroubleAgent(World& world) {
  const int fault = world.random.Below(kFaultNames.size());
  const Milliseconds length = world.Between(1000, 6000);
  world.Say("{} for {} ms", kFaultNames.at(fault), length.count());
  world.Cause(static_cast<Fault>(fault), length);
}

// Neither a Job nor a user's resource.
Part AnyObject(World& world) {
  std::vector<Part> parts = {kOperator};
  for (std::size_t index = kConfig; index < kPartCount; ++index) {
    const auto part = static_cast<Part>(index);
    if ((IsInManifest(part) || IsData(part)) && world.cluster.objects.at(part).exists())
      parts.push_back(part);
  }
  return Pick(world, parts);
}

void GrantAnyPermit(World& world) {
  const Part part = world.random.OneIn(3) ? AnyObject(world) : kPartCount;
  GrantPermit(world, part, Seconds(world.random.OneIn(2) ? 4 : 600));
}

void Delete(World& world, Part part) {
  if (!world.kubectl.running)
    RunCommand(world, world.kubectl, {},
               [=, &world](Chart) { DeleteObject(world, world.kubectl, part).IgnoreError(); });
}

void DeleteByHand(World& world) {
  const Part part = AnyObject(world);
  Object& object = world.cluster.objects.at(part);
  if (object.exists() && world.random.OneIn(8)) {
    world.Say("{} is annotated belay.dev/allow-delete", RefOf(part).name);
    object.allow_delete = true;
    world.store.Publish(part);
  }
  Delete(world, part);
}

void ScaleByHand(World& world) {
  Scale(world, 3 - world.cluster.replicas);
  if (world.random.OneIn(2)) Soon(world, [](World& same) { Delete(same, kSecondReplicaClaim); }, 3000);
}

// Either outranks a permit for the release, which may follow.
void KeepOrAdopt(World& world) {
  const Part part = AnyObject(world);
  if (!world.cluster.tracked && world.cluster.objects[kSecondClaim].exists() && world.random.OneIn(3)) {
    SetAdopted(world, kSecondClaim, true);
  } else {
    MarkKeep(world, part);
  }
  const auto remove = [part](World& same) {
    GrantPermit(same, kPartCount, Seconds(600));
    same.random.OneIn(2) ? Uninstall(same) : Delete(same, part);
  };
  if (world.random.OneIn(2)) Soon(world, remove, 4000);
}

void DamageAnyRecord(World& world) {
  const std::map<int, Secret>& records = world.cluster.records;
  if (records.empty()) return;
  const auto damage = static_cast<Damage>(world.random.Below(4));
  DamageHistory(world, damage,
                std::next(records.begin(), world.random.Below(static_cast<int>(records.size())))->first);
}

void ToggleNodes(World& world) { SetNodes(world, !world.cluster.has_nodes); }

void PlaceOrder(World& world) {
  if (world.cluster.objects[kCrd].exists()) CreateObject(world, world.customer, kOrder).IgnoreError();
}

// As a Helm that is still at work would.
void CreateMissingData(World& world) {
  const Chart chart = world.cluster.Last() == nullptr ? Chart() : world.cluster.Last()->chart;
  for (const Part part : kDataParts) {
    if (chart[part]) CreateObject(world, world.customer, part).IgnoreError();
  }
}

// Helm sends its requests back to back, so nothing stalls between two of them.
void LetTimePass(World& world) {
  const auto busy = [](const Client* helm) { return helm->running && !helm->waiting; };
  if (world.reviews > 0 || std::ranges::any_of(world.Writers(), busy)) return;
  constexpr std::array kSpans = {Seconds(20), Seconds(90), Seconds(900), Seconds(7200)};
  world.Skip(Pick(world, kSpans));
  world.Say("time has passed");
}

void AskForRecovery(World& world) {
  if (world.carol.running || world.cluster.tracked || !world.agent.up()) return;
  world.Say("carol runs belay recover");
  world.Start(world.carol, [&world] { BelayRecover(world, false).IgnoreError(); });
}

void AskForTeardown(World& world) {
  if (world.carol.running || !world.agent.up()) return;
  // Sometimes the release lists a claim that is not there.
  if (world.random.OneIn(4) && world.cluster.objects[kSecondClaim].exists()) {
    world.Say("{} vanishes", RefOf(kSecondClaim).name);
    RemoveObject(world, kSecondClaim);
    world.referee.Interfered();
  }
  v1::DeleteSpec spec;
  spec.set_crds(!world.random.OneIn(3));
  spec.set_skip_unrunnable_hooks(world.random.OneIn(2));
  spec.set_abandon_blocked(world.random.OneIn(2));
  spec.mutable_timeout()->set_seconds(15);
  world.Say("carol runs belay delete{}{}{}", spec.crds() ? " --crds" : "",
            spec.skip_unrunnable_hooks() ? " --skip-unrunnable-hooks" : "",
            spec.abandon_blocked() ? " --abandon-blocked" : "");
  world.Start(world.carol, [=, &world] {
    const absl::StatusOr<Question> question = PlanDelete(world, spec);
    if (question.ok() && world.random.OneIn(2)) world.Wait(world.carol, world.Between(1000, 10'000));

    const absl::Status status = question.ok() ? AnswerYes(world, *question) : question.status();
    if (!status.ok()) world.Say("carol is told: {}", std::string(status.message()));
  });
}

struct Mishap {
  int weight;
  void (*cause)(World&);
};

constexpr auto kMishaps = std::to_array<Mishap>({{7, Upgrade},
                                                 {1, RollBack},
                                                 {4, Uninstall},
                                                 {3, UnsettleEngine},
                                                 {4, KillWriter},
                                                 {2, CrashAgent},
                                                 {4, TroubleAgent},
                                                 {3, GrantAnyPermit},
                                                 {3, DeleteByHand},
                                                 {1, ScaleByHand},
                                                 {1, KeepOrAdopt},
                                                 {2, DamageAnyRecord},
                                                 {1, ToggleNodes},
                                                 {2, PlaceOrder},
                                                 {2, LetTimePass},
                                                 {2, AskForRecovery},
                                                 {3, AskForTeardown}});

}  // namespace

Chart RandomChart(Random& random) {
  Chart chart(random.Below(1 << kOrder));
  if (!random.OneIn(3)) chart.reset(kHookClaim);
  if (random.OneIn(4)) {
    for (const Part part : kStatefulParts) chart.reset(part);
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

void CrashAgent(World& world) {
  if (!world.agent.running()) return;
  world.Say("the agent crashes");
  world.Count(Seen::kAgentCrashed);
  world.agent.Crash();
  if (world.random.OneIn(4)) {
    world.Say("its journal is lost");
    world.Count(Seen::kJournalLost);
    world.agent.LoseJournal();
  }
  const auto start = [&world] {
    if (!world.agent.running() && !world.over) world.Say("the agent starts");
    world.agent.Start();
  };
  world.scheduler.Post(start, world.Between(200, 12000));
}

void Ambush(World& world, const Admission& request) {
  if (world.calm) return;
  if (request.part == kCrd && request.verb == core::Verb::kDelete && world.random.OneIn(2))
    Soon(world, PlaceOrder, 10);
  if (request.client.role == Role::kTeardown && request.after && world.random.OneIn(2))
    Soon(world, CreateMissingData, 10);
  const bool creates = request.verb == core::Verb::kCreate;
  if (creates && world.cluster.tracked && IsData(request.part) && world.random.OneIn(8)) {
    Soon(world, CrashAgent, 10);
    Soon(world, [part = request.part](World& same) { Delete(same, part); }, 1000);
  }
  if (creates && request.after && !world.agent.up() && world.random.OneIn(4)) Soon(world, Uninstall, 1000);
  if (world.random.OneIn(30)) Soon(world, CauseMishap, 30);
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
