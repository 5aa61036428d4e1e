// The webhook's verdicts on requests in the order that Helm sends them, and the admission policy's entries.
#include "agent/core/admit.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

struct Guard : testing::Test, Story {
  Verdict Update(const Record& written) {
    return AdmitRecordUpdate(snapshot(), {.uid = written.uid}, written, attempts);
  }
  Verdict Uninstall() { return Update(With(release.Newest()->record.revision, kUninstalling)); }
  Verdict Purge() { return AdmitRecordDelete(snapshot(), {}, attempts); }
  Verdict Send(const ObjectRequest& request) { return AdmitObject(snapshot(), live, request, attempts); }
  Verdict Delete(const LiveObject& object) { return Send({.object = object}); }
  Verdict CreateHook(const std::string& event) { return Send({Verb::kCreate, Unmarked(kWipeJob, {event})}); }

  // A new revision with only the Deployment, which drops `existing`.
  Verdict Drop(HelmStatus status, const ObjectRequest& existing) const {
    const Record next = Next(status, Chart({kWeb}));
    EXPECT_THAT(Dropped(release, next), ElementsAre(existing.object.ref));
    return AdmitRevision(snapshot(), next, {existing});
  }

  // An upgrade that creates the claim and fails.
  LiveObject FailWithNewClaim() {
    LiveObject claim = Marked(kClaim);
    claim.created = now;
    Fail(Chart({kWeb, kClaim}));
    return claim;
  }

  void DeployKeptClaim(std::vector<Hook> hooks = {}) {
    Contents contents = Chart({kClaim}, std::move(hooks));
    contents.objects[0].keep = true;
    Deploy(contents);
  }

  RefusedUninstalls attempts;
};

TEST_F(Guard, AnUninstallStopsAtItsHookAndRoutineWorkGoesOn) {
  Deploy(Chart({kWeb, kCrd}, {HookOn(kWipeJob, {"pre-delete"})}));
  const Verdict first = Uninstall();
  EXPECT_THAT(TextOf(first), HasSubstr("belay permit shop -n prod --for 10m"));
  EXPECT_TRUE(first.writer_gone);
  EXPECT_FALSE(CreateHook("pre-delete").allowed());
  EXPECT_TRUE(Delete(Marked(kWeb)).allowed());
  EXPECT_TRUE(Purge().allowed());
  EXPECT_FALSE(CreateHook("pre-delete").allowed());
}

TEST_F(Guard, EveryRetryIsRefusedWholeAndInTheSameWords) {
  desired = {.engine = "Fleet", .intent = Intent::kWanted};
  const ObjectRef service{"", "Service", "prod", "web"};
  Deploy(Chart({kWeb, service}));
  const std::string refusal = TextOf(Uninstall());
  for (int retry = 0; retry < 3; ++retry, now += 5s) {
    if (retry > 0) {
      EXPECT_EQ(TextOf(Uninstall()), refusal);
    }
    for (const ObjectRef& ref : {service, kWeb}) {
      const Verdict verdict = Delete(Marked(ref));
      EXPECT_EQ(TextOf(verdict), refusal);
      EXPECT_TRUE(verdict.repeat);
    }
  }
  EXPECT_TRUE(Delete(Marked(kWeb)).allowed());
}

TEST_F(Guard, OverlappingAttemptsAreEachRefused) {
  Deploy(Chart({kWeb, kClaim}));
  Uninstall();
  Uninstall();
  EXPECT_FALSE(Delete(Marked(kWeb)).allowed());
  EXPECT_FALSE(Delete(Marked(kWeb)).allowed());
  EXPECT_TRUE(Delete(Marked(kWeb)).allowed());
}

TEST_F(Guard, AnAttemptWhoseHelmDiedIsForgotten) {
  Deploy(Chart({kWeb, kClaim}));
  Uninstall();
  now += 1min;
  EXPECT_TRUE(Delete(Marked(kWeb)).allowed());
}

TEST_F(Guard, AnUpgradeMayPruneWhileAnAttemptIsOpen) {
  Deploy(Chart({kWeb, kClaim}));
  Deploy(Chart({kWeb, kClaim}));
  Uninstall();
  Uninstall();
  Uninstall();
  EXPECT_TRUE(AdmitRecordDelete(snapshot(), {.revision = 1, .objects_stand = true}, attempts).allowed());
  EXPECT_FALSE(AdmitRecordDelete(snapshot(), {.revision = 2, .objects_stand = true}, attempts).allowed());
  EXPECT_FALSE(AdmitRecordDelete(snapshot(), {.revision = 1}, attempts).allowed());
  attempts.YieldToPrune({kWeb});
  EXPECT_TRUE(Delete(Marked(kWeb)).allowed());
  EXPECT_TRUE(Delete(Marked(kClaim)).repeat);
}

TEST_F(Guard, WithNothingToDeleteThePostDeleteHookAndThePurgeAreRefused) {
  DeployKeptClaim({HookOn(kWipeJob, {"post-delete"})});
  Uninstall();
  Record in_hook = With(1, kUninstalling);
  in_hook.contents.hooks[0].phase = "Running";
  EXPECT_FALSE(Update(in_hook).allowed());
  EXPECT_FALSE(CreateHook("post-delete").allowed());
  EXPECT_FALSE(Purge().allowed());
  EXPECT_TRUE(Purge().allowed());
}

TEST_F(Guard, KeepHistoryCannotSupersedeTheDeployedRevisionUnderAFailedOne) {
  DeployKeptClaim();
  Fail(release.Newest()->record.contents);
  Uninstall();
  EXPECT_FALSE(Update(With(2, kUninstalled)).allowed());
  EXPECT_FALSE(Update(With(1, kSuperseded)).allowed());
}

TEST_F(Guard, AnUpgradeRightAfterKeepHistoryMaySupersede) {
  DeployKeptClaim();
  Uninstall();
  Update(With(1, kUninstalled));
  Begin(kPendingUpgrade, Chart({kClaim}));
  EXPECT_TRUE(Update(With(1, kSuperseded)).allowed());
}

TEST_F(Guard, AHookObjectThatTheInstallMadeIsNotDeletedAheadOfTheStatusWrite) {
  const ObjectRef account{"", "ServiceAccount", "prod", "hooks"};
  const Contents chart = Chart({kClaim}, {HookOn(account, {"pre-upgrade", "pre-delete"})});
  Deploy(chart);
  EXPECT_FALSE(Delete(Unmarked(account, {"pre-upgrade", "pre-delete"})).allowed());
  Begin(kPendingUpgrade, chart);
  EXPECT_TRUE(Delete(Unmarked(account, {"pre-upgrade", "pre-delete"})).allowed());
}

TEST_F(Guard, AnUninstallThatSlippedInGoesNoFurther) {
  Deploy(Chart({kWeb, kCrd}, {HookOn(kWipeJob, {"pre-delete"})}));
  Set(1, kUninstalling);
  const LiveObject job = Unmarked(kWipeJob, {"pre-delete"});
  EXPECT_FALSE(Delete(job).allowed());
  EXPECT_FALSE(Delete(Marked(kWeb)).allowed());
  EXPECT_TRUE(Delete(Marked({"apps", "ReplicaSet", "prod", "web-1"})).allowed());
  EXPECT_TRUE(Send({.object = job, .by_uid = true}).allowed());
}

TEST_F(Guard, APermittedUninstallOutlastsItsPermit) {
  Deploy(Chart({kWeb, kClaim}, {HookOn(kWipeJob, {"pre-delete"})}));
  Grant();
  const Verdict verdict = Uninstall();
  EXPECT_TRUE(verdict.allowed() && verdict.begins_removal);
  BeginRemoval(true);
  Set(1, kUninstalling);
  now += 1h;
  EXPECT_TRUE(CreateHook("pre-delete").allowed());
  EXPECT_FALSE(Uninstall().begins_removal);
  EXPECT_TRUE(Delete(Marked(kClaim)).allowed());
  EXPECT_TRUE(Purge().allowed());
}

TEST_F(Guard, BreakGlassFreesOneObjectButNotForARefusedUninstall) {
  Deploy(Chart({kClaim}));
  LiveObject claim = Marked(kClaim);
  claim.allow_delete = true;
  Uninstall();
  EXPECT_FALSE(Delete(claim).allowed());
  EXPECT_TRUE(Delete(claim).allowed());
  EXPECT_TRUE(
      AdmitRecordUpdate(snapshot(), {.allow_delete = true}, With(1, kUninstalling), attempts).allowed());
}

TEST_F(Guard, DataAndItsNamespaceStayWhateverLaterManifestsSay) {
  Deploy(Chart({kWeb, kClaim}));
  Deploy(Chart({kWeb}));
  EXPECT_THAT(TextOf(Delete(Marked(kClaim))), HasSubstr("is data of release prod/shop"));
  EXPECT_THAT(TextOf(Delete(Unmarked(kProd))), HasSubstr("holds data of release prod/shop"));
  EXPECT_TRUE(Concerns(release, live, Unmarked(kProd)));
  EXPECT_FALSE(Concerns(release, live, Unmarked({"", "Namespace", "", "dev"})));
  settings.level = Level::kManaged;
  EXPECT_TRUE(Delete(Marked(kClaim)).allowed());
}

TEST_F(Guard, AnOperatorMayDeleteWhatItMadeAndAnOwnerMayBeOrphaned) {
  const ObjectRef database{"db.test", "Cluster", "prod", "main"};
  SeeClaimOwnedBy(database);
  Deploy(Chart({database}));
  LiveObject made = Marked(kClaim);
  made.owners = {{.ref = database}};
  EXPECT_TRUE(Delete(made).allowed());
  EXPECT_FALSE(Delete(Marked(database)).allowed());
  EXPECT_TRUE(Send({.object = Marked(database), .orphaning = true}).allowed());
  LiveObject finalized = Marked(database);
  finalized.finalizers = {"db.test/delete-claims"};
  EXPECT_FALSE(Send({.object = finalized, .orphaning = true}).allowed());
}

TEST_F(Guard, AHooksClaimGoesOnlyDuringTheWorkThatItServes) {
  const Contents chart = Chart({}, {HookOn(kClaim, {"pre-install"})});
  const LiveObject claim = Unmarked(kClaim, {"pre-install"});
  Begin(kPendingInstall, chart);
  EXPECT_TRUE(Delete(claim).allowed());
  Set(1, kDeployed);
  Begin(kPendingUpgrade, chart);
  EXPECT_FALSE(Delete(claim).allowed());
}

TEST_F(Guard, AnUpgradeMayDropOnlyAnEmptyCrd) {
  Deploy(Chart({kWeb, kCrd}));
  EXPECT_THAT(TextOf(Drop(kPendingUpgrade, {.object = Marked(kCrd), .instances = 12})),
              HasSubstr("orders.shop.test (12 instances)"));
  EXPECT_FALSE(Drop(kPendingUpgrade, {.object = Marked(kCrd)}).allowed());
  const ObjectRequest empty{.object = Marked(kCrd), .instances = 0};
  EXPECT_TRUE(Drop(kPendingUpgrade, empty).allowed());
  EXPECT_FALSE(Send(empty).allowed());
  Begin(kPendingUpgrade, Chart({kWeb}));
  EXPECT_TRUE(Send(empty).allowed());
}

TEST_F(Guard, AnUpgradeMayDropAClaimOnlyIfKeptOrPermitted) {
  Deploy(Chart({kWeb, kClaim}));
  Fail(Chart({kWeb}));
  LiveObject claim = Marked(kClaim);
  EXPECT_THAT(TextOf(Drop(kPendingUpgrade, {.object = claim})), HasSubstr("PersistentVolumeClaim prod/db"));
  claim.keep = true;
  EXPECT_TRUE(Drop(kPendingUpgrade, {.object = claim}).allowed());
  Grant({{.kind = kClaim.kind, .name = kClaim.name}});
  EXPECT_TRUE(Drop(kPendingUpgrade, {.object = Marked(kClaim)}).allowed());
}

TEST_F(Guard, AtomicUndoesWhatEachFailedUpgradeCreated) {
  Deploy(Chart({kWeb}));
  for (int attempt = 0; attempt < 2; ++attempt) {
    SCOPED_TRACE(attempt);
    const int deployed = release.Deployed()->record.revision;
    const LiveObject claim = FailWithNewClaim();
    EXPECT_TRUE(Delete(claim).allowed());
    EXPECT_TRUE(Drop(kPendingRollback, {.object = claim}).allowed());
    const int rollback = Begin(kPendingRollback, Chart({kWeb}));
    EXPECT_TRUE(Delete(claim).allowed());
    Set(deployed, kSuperseded);
    Set(rollback, kDeployed);
  }
}

TEST_F(Guard, ARollbackSparesAClaimThatWasAdoptedOrHasHadTimeToFill) {
  Deploy(Chart({kWeb}));
  const LiveObject claim = FailWithNewClaim();
  EXPECT_FALSE(Drop(kPendingRollback, {.object = Marked(kClaim)}).allowed());
  now += 2h;
  EXPECT_FALSE(Drop(kPendingRollback, {.object = claim}).allowed());
}

TEST_F(Guard, ARollbackSparesAClaimThatALaterInstallMayHaveMade) {
  Deploy(Chart({kWeb}));
  Deploy(Chart({kWeb}));
  const LiveObject claim = FailWithNewClaim();
  EXPECT_TRUE(Drop(kPendingRollback, {.object = claim}).allowed());
  Record reinstall = Next(kSuperseded, Chart({kWeb, kClaim}));
  reinstall.revision = 1;
  reinstall.install = reinstall.digest;
  Write(reinstall);
  EXPECT_FALSE(Drop(kPendingRollback, {.object = claim}).allowed());
}

}  // namespace
}  // namespace belay::core
