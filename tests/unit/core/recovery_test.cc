// Diagnoses and recovery plans for the ways in which releases get stuck.
#include "agent/core/diagnose.h"
#include "agent/core/recover.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

Catalog Serving(const std::vector<ObjectRef>& refs) {
  Catalog catalog;
  for (const ObjectRef& ref : refs) {
    catalog.resources[ref.group_kind()] = {
        .group = ref.group, .version = "v1", .kind = ref.kind, .versions = {"v1"}};
  }
  return catalog;
}

struct Recovery : testing::Test, Story {
  State state() const { return Diagnose(snapshot()).state; }
  RecoveryPlan Plan() const { return PlanRecovery(snapshot(), evidence, catalog); }
  void WriterGoes() { release.revisions.back().writer_gone = true; }

  std::vector<std::string> Steps() const {
    std::vector<std::string> steps;
    for (const RecoveryStep& step : Plan().steps) steps.push_back(step.what);
    return steps;
  }

  // Helm has written `uninstalling` on revision 1, and waits for its hook.
  HookRun& UninstallUpToHook() {
    Record record = release.Newest() == nullptr ? Next(kUninstalling, chart) : With(1, kUninstalling);
    record.contents.hooks = {HookOn(kWipeJob, {"pre-delete"}, "Running")};
    Write(record);
    return evidence.hooks.emplace_back(HookRun{.object = Unmarked(kWipeJob, {"pre-delete"})});
  }

  const Contents chart = Chart({kWeb, kClaim});
  Catalog catalog = Serving({kWeb, kClaim});
  Evidence evidence;
};

TEST_F(Recovery, AHealthyReleaseNeedsNothing) {
  Deploy(chart);
  evidence.requested = true;
  EXPECT_EQ(state(), State::kHealthy);
  EXPECT_THAT(Steps(), IsEmpty());
  EXPECT_EQ(Plan().blocked, "");
}

TEST_F(Recovery, ARollbackIsAdvisedOnlyWithinOneInstall) {
  Deploy(chart);
  Fail(chart);
  EXPECT_THAT(Diagnose(snapshot()).remedy, HasSubstr("belay rollback shop 1 -n prod"));
  Erase(1);
  Erase(2);
  Fail(chart);
  EXPECT_EQ(Diagnose(snapshot()).remedy, "belay apply shop CHART -n prod");
}

TEST_F(Recovery, AWaitingHookIsSuspendedAndDeletedOnlyOnceItsHelmIsGone) {
  Deploy(chart);
  HookRun& hook = UninstallUpToHook();
  EXPECT_EQ(state(), State::kStuckUninstalling);
  EXPECT_THAT(Steps(), ElementsAre("suspend Job prod/wipe"));
  hook.suspended = true;
  now += 1000h;
  EXPECT_THAT(Steps(), IsEmpty());
  WriterGoes();
  EXPECT_THAT(Steps(),
              ElementsAre("fail and delete Job prod/wipe", "set revision 1 from uninstalling to deployed"));
}

TEST_F(Recovery, AHookThatRanAndFailedLeavesTheReleaseFailedAndUpgradable) {
  Deploy(chart);
  HookRun& hook = UninstallUpToHook();
  hook.started = hook.failed = true;
  EXPECT_THAT(Steps(),
              ElementsAre("fail and delete Job prod/wipe", "set revision 1 from uninstalling to failed"));
}

TEST_F(Recovery, AHookThatHasVanishedMayHaveRun) {
  Deploy(chart);
  UninstallUpToHook();
  evidence = {.requested = true};
  EXPECT_THAT(Steps(), ElementsAre("set revision 1 from uninstalling to failed"));
}

TEST_F(Recovery, HalfAnUninstallIsFailedAndNamesWhatIsMissing) {
  Deploy(chart);
  Set(1, kUninstalling);
  WriterGoes();
  evidence.missing = {kWeb};
  EXPECT_THAT(Steps(), ElementsAre("set revision 1 from uninstalling to failed"));
  EXPECT_THAT(Plan().notes, ElementsAre(HasSubstr("Deployment prod/web")));
}

TEST_F(Recovery, WithNoJournalOnlyAPersonGetsDeployed) {
  UninstallUpToHook();
  WriterGoes();
  EXPECT_EQ(Steps().back(), "set revision 1 from uninstalling to failed");
  evidence.requested = true;
  EXPECT_EQ(Steps().back(), "set revision 1 from uninstalling to deployed");
}

TEST_F(Recovery, AnAllowedUninstallIsNeverUndoneUnasked) {
  Deploy(chart);
  BeginRemoval(true);
  UninstallUpToHook();
  WriterGoes();
  EXPECT_EQ(state(), State::kRemoving);
  EXPECT_THAT(Steps(), IsEmpty());
  Erase(1);
  evidence = {.requested = true};
  EXPECT_EQ(state(), State::kRemoved);
  EXPECT_THAT(Plan().blocked, HasSubstr("it was uninstalled (permit ok)"));
}

TEST_F(Recovery, ARecordThatAnEarlierInstallsHasReplacedIsNotRestored) {
  Deploy(chart);
  const Record earlier = With(1, kSuperseded);
  Erase(1);
  Deploy(chart);
  Write(earlier);
  EXPECT_EQ(state(), State::kFailed);
  EXPECT_THAT(Restorable(release), IsEmpty());
}

TEST_F(Recovery, AnEnginesOwnRemovalIsLeftAloneThoughTheGuardMissedItsStart) {
  desired = {.engine = "Fleet", .intent = Intent::kUnwanted};
  Deploy(Chart({kWeb}));
  UninstallUpToHook();
  EXPECT_EQ(state(), State::kRemoving);
  EXPECT_THAT(Steps(), IsEmpty());
}

TEST_F(Recovery, APendingRevisionIsUnlockedByEvidenceAndNeverByAge) {
  Deploy(chart);
  Begin(kPendingUpgrade, chart);
  now += 1000h;
  EXPECT_EQ(state(), State::kPending);
  EXPECT_THAT(Steps(), IsEmpty());
  WriterGoes();
  EXPECT_EQ(state(), State::kLocked);
  EXPECT_THAT(Steps(), ElementsAre("set revision 2 from pending-upgrade to failed"));
  desired = {.engine = "Fleet", .working = true};
  EXPECT_THAT(Plan().blocked, HasSubstr("Fleet is working on it"));
}

TEST_F(Recovery, AnObservedOrOptedOutReleaseIsRepairedOnlyOnRequest) {
  Begin(kPendingInstall, Chart({kWeb}));
  WriterGoes();
  EXPECT_THAT(Steps(), IsEmpty());
  release.level = Level::kManaged;
  settings.auto_repair = false;
  EXPECT_THAT(Steps(), IsEmpty());
  evidence.requested = true;
  EXPECT_THAT(Steps(), ElementsAre("set revision 1 from pending-install to failed"));
}

TEST_F(Recovery, FailedUpgradesStayFailed) {
  evidence.requested = true;
  for (int failure = 0; failure < 10; ++failure) Fail(chart);
  EXPECT_EQ(state(), State::kFailed);
  EXPECT_THAT(Steps(), IsEmpty());
  EXPECT_EQ(Diagnose(snapshot()).remedy, "belay apply shop CHART -n prod");
  Deploy(chart);
  Fail(chart);
  EXPECT_THAT(Steps(), IsEmpty());
  EXPECT_THAT(Diagnose(snapshot()).remedy, HasSubstr("belay rollback shop 11 -n prod"));
}

TEST_F(Recovery, LostHistoryReturnsByItselfOnlyIfLiveAndWanted) {
  for (int revision = 1; revision <= 3; ++revision) {
    if (revision == 3) Erase(1);
    Deploy(chart);
  }
  Begin(kPendingUpgrade, chart);
  for (const int revision : {2, 3, 4}) Erase(revision);
  EXPECT_EQ(state(), State::kHistoryLost);
  evidence.sightings_live = true;
  EXPECT_THAT(Steps(), IsEmpty());
  desired = {.engine = "Fleet", .intent = Intent::kWanted};
  EXPECT_THAT(Steps(), ElementsAre("restore revision 2 from the journal as superseded",
                                   "restore revision 3 from the journal as deployed"));
  evidence.sightings_live = false;
  EXPECT_THAT(Steps(), IsEmpty());
}

TEST_F(Recovery, WhatMayHaveBeenUninstalledWaitsForTheAgent) {
  Deploy(chart);
  Erase(1);
  evidence = {.requested = true, .agent_is_away = true};
  EXPECT_THAT(Steps(), ElementsAre("restore revision 1 from the journal as deployed"));
  evidence.missing = {kWeb};
  EXPECT_THAT(Steps(), IsEmpty());
  EXPECT_THAT(Plan().blocked, HasSubstr("Once the agent is back"));
  evidence.agent_is_away = false;
  EXPECT_THAT(Steps(), ElementsAre("restore revision 1 from the journal as failed"));
}

TEST_F(Recovery, ANewFirstRevisionEndsTheClaimOfLostHistory) {
  Deploy(chart);
  Erase(1);
  Fail(chart);
  evidence.requested = true;
  EXPECT_EQ(state(), State::kFailed);
  EXPECT_THAT(Steps(), IsEmpty());
}

TEST_F(Recovery, WhatWasLetGoReturnsOnlyOnRequest) {
  desired = {.engine = "Fleet", .intent = Intent::kWanted};
  Deploy(chart);
  BeginRemoval(false).let_go = true;
  Erase(1);
  evidence.sightings_live = true;
  EXPECT_THAT(Steps(), IsEmpty());
  evidence = {.requested = true, .missing = {kWeb}};
  EXPECT_THAT(Steps(), ElementsAre("restore revision 1 from the journal as failed"));
}

TEST_F(Recovery, ACorruptRecordIsRestoredOrNamed) {
  Deploy(chart);
  Corrupt(1);
  Corrupt(2);
  evidence.requested = true;
  EXPECT_EQ(state(), State::kCorrupt);
  EXPECT_THAT(Steps(), ElementsAre("restore revision 1 from the journal as deployed"));
  EXPECT_THAT(Plan().blocked, HasSubstr("kubectl delete secret sh.helm.release.v1.shop.v2 -n prod"));
}

TEST_F(Recovery, OfSeveralDeployedTheNewestStays) {
  Deploy(chart);
  Begin(kDeployed, chart);
  EXPECT_EQ(state(), State::kSeveralDeployed);
  EXPECT_THAT(Steps(), ElementsAre("set revision 1 from deployed to superseded"));
}

TEST_F(Recovery, RemovedApisAreMappedOrDroppedOnRequest) {
  Contents old = Chart(
      {kClaim, {"extensions", "Deployment", "prod", "web"}, {"policy", "PodSecurityPolicy", "", "psp"}});
  Deploy(old);
  EXPECT_THAT(Steps(), IsEmpty());
  evidence.requested = true;
  EXPECT_THAT(Steps(),
              ElementsAre("copy revision 1 to revision 2, with Deployment prod/web as apps/v1, without "
                          "PodSecurityPolicy psp (policy/v1)"));
  catalog.unavailable_groups = {"policy"};
  EXPECT_THAT(Steps(), IsEmpty());
  EXPECT_THAT(Plan().notes, ElementsAre(HasSubstr("Discovery of policy is failing")));
}

TEST(RemovedApis, AnOutageOfTheGroupThatAKindMovedToIsNoRemoval) {
  const RemovedApis removed = FindRemovedApis(Chart({{"extensions", "Ingress", "prod", "web"}}).objects,
                                              {.unavailable_groups = {"networking.k8s.io"}});
  EXPECT_TRUE(removed.changes.empty());
  EXPECT_THAT(removed.undecided_groups, ElementsAre("networking.k8s.io"));
}

}  // namespace
}  // namespace belay::core
