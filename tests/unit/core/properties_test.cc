// Promises that hold for any history, including those that Helm alone would never write.
#include <rapidcheck.h>

#include <algorithm>
#include <map>

#include "agent/core/admission_policy.h"
#include "agent/core/admit.h"
#include "agent/core/recover.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

int Below(int bound) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, bound)); }
bool Coin() { return Below(2) == 1; }

template <typename T>
T OneOf(const std::vector<T>& choices) {
  return choices.at(static_cast<std::size_t>(Below(static_cast<int>(choices.size()))));
}

Contents AnyChart() {
  return Chart(Coin() ? std::vector{kWeb, kClaim} : std::vector{kWeb},
               {HookOn(kWipeJob, {"pre-delete"}, Coin() ? "Running" : "")});
}

void AnyWrite(Story& story) {
  const std::vector<Revision>& revisions = story.release.revisions;
  const int number = Coin() ? revisions.back().record.revision : OneOf(revisions).record.revision;
  switch (Below(7)) {
    case 0:
      story.Deploy(AnyChart());
      break;
    case 1:
      story.Fail(AnyChart());
      break;
    case 2:
      story.Begin(OneOf<HelmStatus>({kPendingUpgrade, kPendingRollback}), AnyChart());
      break;
    case 3:
      story.Erase(number);
      break;
    case 4:
      story.Corrupt(number);
      break;
    default:
      story.Set(number, OneOf<HelmStatus>({kFailed, kSuperseded, kUninstalling, kUninstalled}));
  }
}

// A release that was deployed with a claim, and to which anything but a consent has happened since.
Story AnyStory() {
  Story story;
  story.desired = {.engine = "Fleet", .intent = static_cast<Intent>(Below(4))};
  story.Deploy(Chart({kWeb, kClaim}));
  for (int left = Below(15); left > 0; --left) AnyWrite(story);
  return story;
}

Evidence AnyEvidence(Story& story) {
  story.release.revisions.back().writer_gone = Coin();
  story.now += Below(1000) * 1h;
  Evidence evidence{.requested = Coin(), .sightings_live = Coin()};
  if (Coin()) evidence.missing = {kWeb};
  if (Coin())
    evidence.hooks = {
        {.object = Story::Unmarked(kWipeJob, {"pre-delete"}), .started = Coin(), .failed = Coin()}};
  return evidence;
}

// The statuses that the plan writes, by revision.
std::map<int, HelmStatus> Written(const RecoveryPlan& plan) {
  std::map<int, HelmStatus> written;
  for (const RecoveryStep& step : plan.steps) {
    if (const auto* set = std::get_if<repair::SetStatus>(&step.action)) written[set->revision] = set->to;
    if (const auto* back = std::get_if<repair::RestoreRecord>(&step.action))
      written[back->revision] = back->status;
  }
  return written;
}

// Each call tries a hundred cases.
void Holds(void (*property)()) { EXPECT_TRUE(rc::check(property)); }

TEST(Property, APendingRevisionWithSignsOfLifeIsNeverUnlocked) {
  Holds([] {
    Story story = AnyStory();
    story.Begin(OneOf<HelmStatus>({kPendingInstall, kPendingUpgrade, kPendingRollback}), AnyChart());
    Evidence evidence = AnyEvidence(story);
    const int sign = Below(3);
    story.desired.working = sign == 0;
    if (sign == 1) evidence.signs_of_life = {"its record changed just now"};
    if (sign == 2) evidence.hooks.push_back({.started = true, .running = true});
    RC_ASSERT(PlanRecovery(story.snapshot(), evidence, {}).steps.empty());
  });
}

TEST(Property, TrimKeepsTheLastGoodRevisionAndEverySecret) {
  Holds([] {
    const Release before = AnyStory().release;
    Release after = before;
    Trim(after, Below(3));
    RC_ASSERT(after.LastGood() != nullptr && *after.LastGood() == *before.LastGood());
    for (const Presence presence : {Presence::kLive, Presence::kCorrupt}) {
      RC_ASSERT(std::ranges::count(after.revisions, presence, &Revision::presence) ==
                std::ranges::count(before.revisions, presence, &Revision::presence));
    }
  });
}

TEST(Property, SecretsStandInHelmsOrderAndShareNoNumber) {
  Holds([] {
    const Story story = AnyStory();
    int previous = 0;
    for (const Revision& revision : story.release.revisions) {
      if (revision.presence != Presence::kLive && revision.presence != Presence::kCorrupt) continue;
      RC_ASSERT(revision.record.revision > previous);
      previous = revision.record.revision;
    }
  });
}

TEST(Property, NoDataIsDeletedWithoutConsent) {
  Holds([] {
    Story story = AnyStory();
    if (Coin()) story.Grant().expires = story.now;
    if (Coin()) story.Grant().spent = true;
    if (Coin()) story.Grant().install = "an earlier install";
    if (Coin()) story.Grant({{.kind = kClaim.kind, .name = "another"}});
    if (Coin()) story.BeginRemoval(/*covers_data=*/false);
    const ObjectRequest request{.object = Story::Marked(kClaim), .orphaning = Coin(), .by_uid = Coin()};
    RefusedUninstalls attempts;
    RC_ASSERT(!AdmitObject(story.snapshot(), {}, request, attempts).allowed());
    const Record next = story.Next(OneOf<HelmStatus>({kPendingUpgrade, kPendingRollback}), {});
    RC_ASSERT(!AdmitRevision(story.snapshot(), next, {request}).allowed());
    const GuardPlan plan = GuardPlanner().Plan(std::vector{story.snapshot()}, std::make_shared<LiveData>(),
                                               std::make_shared<Catalog>(), story.now);
    RC_ASSERT(PolicyMayRefuse(*plan.parameter, request.object, "alice"));
  });
}

TEST(Property, AFailedRevisionIsNeverRelabelledDeployed) {
  Holds([] {
    Story story = AnyStory();
    story.Fail(AnyChart());
    const int failed = story.release.Newest()->record.revision;
    // An uninstall overwrites the status, and can be interrupted more than once.
    for (int left = Below(4); left > 0; --left) {
      story.Set(failed, OneOf<HelmStatus>({kUninstalling, kUninstalling, kUninstalled, kSuperseded}));
    }
    if (Below(4) == 0) story.Erase(failed);
    const Evidence evidence = AnyEvidence(story);
    RC_ASSERT(Written(PlanRecovery(story.snapshot(), evidence, {}))[failed] != kDeployed);
  });
}

TEST(Property, NoPlanWritesAPendingOrUninstallStatus) {
  Holds([] {
    Story story = AnyStory();
    const Evidence evidence = AnyEvidence(story);
    for (const auto& [revision, status] : Written(PlanRecovery(story.snapshot(), evidence, {}))) {
      RC_ASSERT(!IsPending(status) && !IsUninstall(status));
    }
  });
}

}  // namespace
}  // namespace belay::core
