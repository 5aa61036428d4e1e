// When an engine counts as held, and what belay does so that it goes on.
#include "agent/core/holds.h"

#include "agent/core/engine.h"
#include "agent/core/recover.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

using enum Intent;

struct Holds : testing::Test, Story {
  Holds() {
    desired = {.engine = "k3s",
               .intent = kWanted,
               .source = "HelmChart shop",
               .failing = true,
               .upgrades_from = kPendingUpgrade};
    Deploy(Chart({kWeb, kClaim}));
    Bind(release, desired, now);
  }

  void RefuseTo(Denial::Reason reason) {
    NoteRefusal(release, {reason, kShop, Level::kProtected, {{kClaim}}}, "engine", now);
  }
};

TEST_F(Holds, AFailureIsMarkedOnlyAfterARefusedUninstallOfThatRecord) {
  Fail(Chart({kWeb, kClaim}));
  EXPECT_EQ(ChooseWayRound(snapshot()), WayRound::kNone);
  RefuseTo(Denial::Reason::kUninstall);
  RefuseTo(Denial::Reason::kIsData);
  EXPECT_EQ(ChooseWayRound(snapshot()), WayRound::kMarkForRetry);

  settings.auto_repair = false;
  EXPECT_FALSE(MayRepairUnasked(snapshot()));
  EXPECT_EQ(Assess(snapshot()).remedy, "belay recover shop -n prod");
  release.revisions.back().record.resource_version = "written-since";
  EXPECT_EQ(ChooseWayRound(snapshot()), WayRound::kNone);
}

TEST_F(Holds, AHeldEngineThatFindsOnlyASupersededRecordGetsARollback) {
  desired.upgrades_from = HelmStatus::kUnknown;
  Set(1, kSuperseded);
  RefuseTo(Denial::Reason::kUninstall);
  EXPECT_THAT(Assess(snapshot()).problem, HasSubstr("k3s has been held since"));
  EXPECT_EQ(Assess(snapshot()).remedy, "belay rollback shop 1 -n prod");
}

TEST_F(Holds, APermittedUninstallIsNotWorkedAround) {
  Fail(Chart({kWeb, kClaim}));
  RefuseTo(Denial::Reason::kUninstall);
  desired.uninstalls_first = true;
  EXPECT_EQ(ChooseWayRound(snapshot()), WayRound::kSetAside);
  Grant();
  EXPECT_EQ(ChooseWayRound(snapshot()), WayRound::kNone);
}

TEST_F(Holds, APersonsRefusedDeleteHoldsNoEngine) {
  RefuseTo(Denial::Reason::kIsData);
  EXPECT_FALSE(FindHold(snapshot()));
}

TEST_F(Holds, AHoldDatesFromItsFirstRefusalAndEndsWithTheNextDeployment) {
  const Time first = now;
  RefuseTo(Denial::Reason::kDropsData);
  now += 20min;
  RefuseTo(Denial::Reason::kUninstall);
  const Hold hold = FindHold(snapshot()).value_or(Hold());
  EXPECT_EQ(hold.since, first);
  EXPECT_THAT(hold.remedy, HasSubstr("kubectl annotate persistentvolumeclaim db"));

  Deploy(Chart({kWeb, kClaim}));
  Bind(release, desired, now);
  EXPECT_FALSE(FindHold(snapshot()));
}

TEST(SpentHook, IsNotOneThatALaterInstallUsedWhoseRecordHasGone) {
  Story story;
  const Contents chart = Chart({kWeb}, {HookOn(kClaim, {"pre-install"})});
  story.Begin(kPendingInstall, chart);
  Record failed = story.With(1, kFailed);
  failed.description = R"(Release "shop" failed)";
  story.Write(failed);
  const ObjectRequest claim{.object = Story::Unmarked(kClaim, {"pre-install"})};
  Record next = story.Next(kPendingInstall, chart);
  next.install += "-later";
  EXPECT_TRUE(AdmitRevision(story.snapshot(), next, {claim}).allowed());

  Record deployed = next;
  deployed.status = kDeployed;
  story.Write(deployed);
  story.Erase(2);
  EXPECT_THAT(TextOf(AdmitRevision(story.snapshot(), next, {claim})), HasSubstr("would delete its hook"));
}

}  // namespace
}  // namespace belay::core
