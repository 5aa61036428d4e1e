// What belay remembers of a release, how it classifies it, and whose word counts as consent.
#include "agent/core/consent.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

struct History : testing::Test, Story {};

TEST_F(History, TellsEachChangeOnce) {
  const Record pending = Next(kPendingInstall, Chart({kWeb}));
  EXPECT_EQ(Write(pending).at(0).kind, event_kind::kRevision);
  EXPECT_THAT(Write(pending), IsEmpty());
  EXPECT_EQ(Write(With(1, kDeployed)).at(0).what, "pending-install -> deployed");
}

TEST_F(History, KeepsTheDeployedCopyThroughARewriteAndCorruption) {
  Deploy(Chart({kWeb}));
  const std::string body = release.Newest()->body_id;
  Record forged = With(1, kDeployed);
  forged.digest = "other";
  EXPECT_EQ(Write(forged).at(0).kind, event_kind::kRecordRewritten);
  Corrupt(1);
  EXPECT_EQ(release.Newest(), nullptr);
  EXPECT_TRUE(release.HasRecords());
  EXPECT_EQ(release.LastGood()->body_id, body);
}

TEST_F(History, ADeletedRecordIsLostUntilHistoryMovesOn) {
  Deploy(Chart({kWeb}));
  Deploy(Chart({kWeb}));
  Erase(1);
  EXPECT_EQ(release.Find(1)->presence, Presence::kMissing);
  Deploy(Chart({kWeb}));
  EXPECT_EQ(release.Find(1)->presence, Presence::kPruned);
}

TEST_F(History, APruneAndAnUpgradeReadTogetherAreAPrune) {
  Deploy(Chart({kWeb}));
  Deploy(Chart({kWeb}));
  See({{.revision = 3, .record = Next(kDeployed, Chart({kWeb})), .body_id = "3"}, {.revision = 1}});
  EXPECT_EQ(release.Find(1)->presence, Presence::kPruned);
}

TEST_F(History, ANumberGivenOutAgainIsANewRevision) {
  Deploy(Chart({kWeb}));
  Deploy(Chart({kWeb}));
  const std::string deployed_body = release.Newest()->body_id;
  Erase(2);
  Fail(Chart({kWeb, kClaim}));
  EXPECT_EQ(release.Newest()->record.revision, 2);
  EXPECT_FALSE(release.Newest()->good);
  EXPECT_NE(release.Newest()->body_id, deployed_body);
  EXPECT_EQ(release.LastGood()->body_id, deployed_body);
}

TEST_F(History, ARestoredRecordIsTheSameRevision) {
  Deploy(Chart({kWeb}));
  Record restored = With(1, kDeployed);
  restored.uid = "another-secret";
  Erase(1);
  EXPECT_EQ(Write(restored).at(0).what, "record is back, deployed");
  EXPECT_EQ(release.revisions.size(), 1);
}

TEST_F(History, OnlyItsDescriptionShowsThatAnOldRevisionWasGood) {
  for (const char* description : {"Install complete", "Upgrade \"shop\" failed: timed out"}) {
    Record record = Next(kSuperseded, {});
    record.description = description;
    Write(record);
  }
  EXPECT_EQ(release.LastGood()->record.revision, 1);
}

TEST_F(History, ARollbackSeenToFailIsNeverGood) {
  Record rollback = Next(kPendingRollback, Chart({kWeb}));
  rollback.description = "Rollback to 1";
  Write(rollback);
  for (const HelmStatus status : {kFailed, kSuperseded, kSuperseded}) Set(1, status);
  EXPECT_EQ(release.LastGood(), nullptr);
}

TEST_F(History, AnInstallAfterAnAllowedRemovalStartsClean) {
  Deploy(Chart({kClaim}));
  BeginRemoval(true);
  Erase(1);
  Deploy(Chart({kWeb}));
  EXPECT_EQ(release.level, Level::kObserved);
  EXPECT_THAT(release.ledger.data, IsEmpty());
  EXPECT_FALSE(release.removal);
}

TEST_F(History, AnInstallOverLostRecordsStaysProtected) {
  Deploy(Chart({kClaim}));
  Erase(1);
  Deploy(Chart({kWeb}));
  EXPECT_EQ(release.level, Level::kProtected);
  EXPECT_NE(release.FindData(kClaim), nullptr);
}

TEST_F(History, ForgetsOnlyALossThatIsAccountedFor) {
  constexpr std::chrono::days kLater{91};
  Deploy(Chart({kClaim}));
  Erase(1);
  EXPECT_FALSE(MayForget(release, now + kLater));
  BeginRemoval(true);
  EXPECT_FALSE(MayForget(release, now));
  EXPECT_TRUE(MayForget(release, now + kLater));
}

struct Classification : testing::Test, Story {};

TEST_F(Classification, DataAnywhereInAChartProtectsIt) {
  Contents with_crd_folder;
  with_crd_folder.crds.push_back({.ref = kCrd});
  Contents with_templates = Chart({{"apps", "StatefulSet", "prod", "db"}});
  with_templates.objects[0].has_claim_templates = true;
  for (const Contents& contents : {Chart({kClaim}), Chart({kProd}), Chart({kCrd}), with_crd_folder,
                                   with_templates, Chart({}, {HookOn(kClaim, {"pre-install"})})}) {
    Story story;
    story.Deploy(contents);
    EXPECT_EQ(story.release.level, Level::kProtected);
  }
}

TEST_F(Classification, LevelsRiseByThemselvesAndALaterManifestLowersNone) {
  Deploy(Chart({kWeb}));
  EXPECT_EQ(release.level, Level::kObserved);
  desired.engine = "Fleet";
  See({});
  desired = {};
  See({});
  EXPECT_EQ(release.level, Level::kManaged);
  SeeClaimOwnedBy(kWeb);
  live = {};
  Deploy(Chart({}));
  EXPECT_EQ(release.level, Level::kProtected);
  EXPECT_EQ(Classify(release, {.level = Level::kObserved}, live, desired, now).value_or(Event{}).what,
            "Protected -> Observed");
}

TEST_F(Classification, BelayGuardsItselfOnlyByAPolicyThatNamesItsNamespace) {
  release.key.ns = kSystemNamespace;
  Deploy(Chart({kClaim}));
  EXPECT_EQ(release.level, Level::kObserved);
  for (const std::string pattern : {kSystemNamespace, "*", "belay-*"}) {
    const Policy policy{.namespaces = {pattern}, .settings = {.level = Level::kProtected}};
    settings = ResolveSettings(std::vector{policy}, release);
    See({});
    EXPECT_EQ(release.level, pattern == kSystemNamespace ? Level::kProtected : Level::kObserved) << pattern;
    EXPECT_EQ(GuardsData(release.key, settings), pattern == kSystemNamespace) << pattern;
  }
}

TEST_F(Classification, OfThePoliciesThatSelectItTheSaferWins) {
  Deploy(Chart({kWeb}));
  const std::vector<Policy> policies = {
      {.namespaces = {"pr*"}, .settings = {.level = Level::kManaged, .data_kinds = {{"", "*"}}}},
      {.charts = {"shop-chart"}, .settings = {.level = Level::kObserved, .auto_repair = false}},
      {.namespaces = {"prod"}, .names = {"sho"}, .settings = {.level = Level::kProtected}}};
  settings = ResolveSettings(policies, release);
  See({});
  EXPECT_EQ(release.level, Level::kManaged);
  EXPECT_FALSE(settings.auto_repair);
  EXPECT_NE(release.FindData(kWeb), nullptr);
}

TEST_F(Classification, ARecordsWordAloneOwnsNothing) {
  const ObjectRef foreign{"", "PersistentVolumeClaim", "bank", "ledger"};
  Deploy(Chart({kClaim}, {HookOn(foreign, {"pre-install"})}));
  LiveObject claim = Marked(kClaim);
  EXPECT_TRUE(OwnsData(release, claim));
  claim.mark = {"prod", "other"};
  EXPECT_FALSE(OwnsData(release, claim));
  EXPECT_FALSE(OwnsData(release, Unmarked(kClaim)));
  EXPECT_FALSE(OwnsData(release, Unmarked(foreign, {"pre-install"})));
  release.ledger.sightings.push_back({.ref = {"", "Service", "bank", "api"}});
  EXPECT_TRUE(OwnsData(release, Unmarked(foreign, {"pre-install"})));
}

struct Consents : testing::Test, Story {};

TEST_F(Consents, AnEngineSpeaksOnlyForAManagedReleaseThatItNoLongerWants) {
  for (const Level level : {Level::kManaged, Level::kProtected}) {
    for (const Intent intent : {Intent::kUnknown, Intent::kWanted, Intent::kPaused, Intent::kUnwanted}) {
      release.level = level;
      desired = {.engine = "Fleet", .intent = intent};
      EXPECT_EQ(UninstallConsent(snapshot()).has_value(),
                level == Level::kManaged && intent == Intent::kUnwanted);
      EXPECT_FALSE(DataConsent(snapshot(), Marked(kClaim)));
    }
  }
}

TEST_F(Consents, APermitEndsWhenItExpiresOrIsSpent) {
  Deploy(Chart({kClaim}));
  Permit& permit = Grant();
  EXPECT_TRUE(UninstallConsent(snapshot()));
  permit.spent = true;
  EXPECT_FALSE(UninstallConsent(snapshot()));
  permit.spent = false;
  now = permit.expires;
  EXPECT_FALSE(UninstallConsent(snapshot()));
}

TEST_F(Consents, APermitOutlivesAnUpgradeButNotAReinstall) {
  for (const bool bound : {false, true}) {
    Story story;
    story.Deploy(Chart({kClaim}));
    story.Grant().install = bound ? CurrentInstall(story.release) : "";
    story.Deploy(Chart({kClaim}));
    EXPECT_TRUE(UninstallConsent(story.snapshot()));
    story.Erase(1);
    story.Erase(2);
    story.Deploy(Chart({kClaim}));
    EXPECT_FALSE(UninstallConsent(story.snapshot()));
  }
}

TEST_F(Consents, APermitByNameCoversOnlyTheObjectThatHadIt) {
  Deploy(Chart({kClaim, kCrd}));
  Grant({{.kind = kClaim.kind, .name = kClaim.name}});
  EXPECT_TRUE(DataConsent(snapshot(), Marked(kClaim)));
  EXPECT_FALSE(DataConsent(snapshot(), Marked(kCrd)));
  EXPECT_FALSE(UninstallConsent(snapshot()));
  LiveObject successor = Marked(kClaim);
  successor.created = now + 1s;
  EXPECT_FALSE(DataConsent(snapshot(), successor));
}

TEST_F(Consents, ARemovalHoldsUntilItEndsOrIsUndone) {
  Deploy(Chart({kClaim}));
  BeginRemoval(true);
  Set(1, kUninstalling);
  now += 100h;
  EXPECT_TRUE(DataConsent(snapshot(), Marked(kClaim)));
  Set(1, kFailed);
  EXPECT_FALSE(UninstallConsent(snapshot()));
}

TEST_F(Consents, ARemovalThatNeverBeganLapses) {
  Deploy(Chart({kClaim}));
  BeginRemoval(true);
  EXPECT_TRUE(UninstallConsent(snapshot()));
  now += 2min;
  EXPECT_FALSE(UninstallConsent(snapshot()));
}

TEST_F(Consents, LettingGoIsNoLeaveToDeleteData) {
  Deploy(Chart({kClaim}));
  BeginRemoval(true).let_go = true;
  Erase(1);
  EXPECT_FALSE(DataConsent(snapshot(), Marked(kClaim)));
}

}  // namespace
}  // namespace belay::core
