#include "tests/simulation/agent/convergence.h"

#include <absl/strings/str_split.h>

#include "agent/base/status.h"
#include "agent/core/engine.h"
#include "tests/simulation/agent/advice.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/people.h"

namespace belay::simulation {
namespace {

constexpr int kPassesPerCommand = 5;
constexpr int kMostCommands = 6;
constexpr std::string_view kDeleteRecord = "run: kubectl delete secret sh.helm.release.v1.shop.v";

bool MayAdviseDelete(const World& world) {
  const std::shared_ptr<const Release> release = world.agent.Status().release;
  return release->level != Level::kProtected || release->removal || !world.cluster.permits.empty();
}

absl::Status DeleteRelease(World& world, const v1::DeleteSpec& spec) {
  BELAY_ASSIGN_OR_RETURN(const Question question, PlanDelete(world, spec));
  return AnswerYes(world, question);
}

bool HasConverged(const World& world) {
  const Engine& engine = world.engine;
  const Cluster& cluster = world.cluster;
  if (cluster.tracked)
    return engine.wanted ? engine.applied && !cluster.application.deleting : cluster.application.uid == 0;
  if ((engine.reinstalls && !engine.source_gone) || cluster.LastFound() != cluster.Last()) return false;
  if (engine.wanted) return engine.applied;
  // Fleet knows its releases by their charts' annotations.
  return cluster.Last() == nullptr || engine.source_gone || (engine.is_fleet() && !cluster.Last()->fleets);
}

bool LetEngineTry(World& world) {
  for (int pass = 0; pass < kPassesPerCommand && !world.referee.violation(); ++pass) {
    if (!world.controller.running) world.Start(world.controller, [&world] { Reconcile(world); });
    world.scheduler.Until([&] { return !world.controller.running; });
    world.scheduler.Sleep(Seconds(3));
    world.scheduler.Until([&] { return !world.agent.IsBusy(); }, Clock::now() + Seconds(420));
    if (HasConverged(world)) return true;
  }
  return false;
}

}  // namespace

void FollowRemedy(World& world, const std::string& remedy) {
  const std::vector<std::string> words = absl::StrSplit(remedy, ' ');
  world.Say("carol runs {}", remedy);
  world.referee.Interfered();
  if (remedy.starts_with("belay recover ")) {
    const std::string answer = Message(BelayRecover(world, Contains(words, "--writer-gone")));
    if (const std::size_t at = answer.find(kDeleteRecord); at != std::string::npos)
      DeleteRecord(world, world.kubectl, std::stoi(answer.substr(at + kDeleteRecord.size()))).IgnoreError();
  } else if (remedy.starts_with("belay rollback ") || remedy.starts_with("belay apply ")) {
    // The agent has no Helm here.
    world.alice.running = true;
    words.at(1) == "apply" ? HelmDeploy(world, world.alice, world.cluster.Listed().reset(kHookClaim), {})
                           : HelmRollback(world, world.alice, std::stoi(words.at(3)), {});
    world.alice.running = false;
  } else if (remedy.starts_with("belay delete ") && MayAdviseDelete(world)) {
    v1::DeleteSpec spec;
    spec.set_abandon_blocked(Message(DeleteRelease(world, spec)).ends_with("pass --abandon-blocked"));
    if (spec.abandon_blocked()) DeleteRelease(world, spec).IgnoreError();
  } else if (remedy.starts_with("kubectl annotate helmrelease ")) {
    world.engine.applied = world.engine.failing = false;
    PublishEngine(world);
  } else if (remedy.starts_with("kubectl patch application ")) {
    world.cluster.application.cascades = world.engine.awaits_hooks = false;
    PublishEngine(world);
  } else if (!std::ranges::all_of(std::vector<std::string>(absl::StrSplit(remedy, " && ")),
                                  std::bind_front(RunAdvisedCommand, std::ref(world)))) {
    world.referee.Fail(Invariant::kEngineConverges, "nobody has checked this remedy: " + remedy);
  }
}

void ProveConvergence(World& world) {
  // What is wrong with the chart, or between two releases, is not belay's to mend.
  Engine& engine = world.engine;
  world.converging = true;
  engine.paused = engine.mistaken = false;
  if (engine.chart[kHookClaim]) engine.applied = false;
  engine.chart.reset(kHookClaim);
  SetAdopted(world, kSecondClaim, false);
  PublishEngine(world);

  for (int commands = 0; !LetEngineTry(world) && !world.referee.violation(); ++commands) {
    world.agent.CheckObjects();
    const core::Diagnosis status = core::Assess(world.agent.Status());
    world.Say("belay status: {}: {}", ToString(status.state), status.problem);
    if (status.remedy.empty() || commands == kMostCommands) {
      return world.referee.Fail(Invariant::kEngineConverges,
                                fmt::format("{} is stuck; the release is {}, and the remedy is \"{}\"",
                                            kEngineNames.at(static_cast<std::size_t>(engine.kind)),
                                            ToString(status.state), status.remedy));
    }
    world.Count(Seen::kRemedyFollowed);
    FollowRemedy(world, status.remedy);
  }
  world.Count(Seen::kConverged);
}

}  // namespace belay::simulation
