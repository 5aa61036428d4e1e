// Writers that overtake each other, and watches that are behind: cases that the simulation found.
#include "agent/core/admit.h"
#include "agent/core/recover.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

struct Races : testing::Test, Story {
  Verdict Update(const Record& written) {
    return AdmitRecordUpdate(snapshot(), {.uid = written.uid}, written, attempts);
  }
  Verdict Send(const ObjectRequest& request) { return AdmitObject(snapshot(), live, request, attempts); }

  // The claim of the revision that is written next.
  LiveObject NewClaim() const {
    LiveObject claim = Marked(kClaim);
    claim.created = now;
    return claim;
  }

  RefusedUninstalls attempts;
};

TEST_F(Races, OnlyAVerdictThatLosesNothingStandsFromMemory) {
  Deploy(Chart({kWeb}));
  const LiveObject claim = NewClaim();
  Fail(Chart({kWeb, kClaim}));
  EXPECT_TRUE(Send({.object = Marked(kWeb)}).StandsFromMemory());
  const Verdict clean_up = Send({.object = claim});
  EXPECT_TRUE(clean_up.allowed());
  EXPECT_FALSE(clean_up.StandsFromMemory());
  Grant();
  EXPECT_FALSE(Update(With(2, kUninstalling)).StandsFromMemory());
}

TEST_F(Races, ARevisionThatWasMarkedFailedAfterItRanKeepsItsData) {
  Deploy(Chart({kWeb}));
  const LiveObject claim = NewClaim();
  Begin(kPendingUpgrade, Chart({kWeb, kClaim}));
  Set(1, kSuperseded);
  Set(2, kFailed);
  EXPECT_FALSE(Send({.object = claim}).allowed());
}

TEST_F(Races, ARollbackToAFailedRevisionKeepsItsData) {
  Deploy(Chart({kWeb}));
  const LiveObject claim = NewClaim();
  Fail(Chart({kWeb, kClaim}));
  Begin(kPendingRollback, Chart({kWeb, kClaim}));
  EXPECT_FALSE(Send({.object = claim}).allowed());
}

TEST_F(Races, ConsentDoesNotCoverTheRecordOfAnotherInstall) {
  Deploy(Chart({kClaim}));
  Grant();
  Record other = With(1, kUninstalling);
  other.install = "another";
  EXPECT_FALSE(Update(other).allowed());
}

TEST_F(Races, AnOvertakenUninstallNeitherUnlocksTheUpgradeNorRunsItsHook) {
  Deploy(Chart({kClaim}, {HookOn(kWipeJob, {"pre-delete"})}));
  Begin(kPendingUpgrade, Chart({kClaim}));
  const ObjectRequest hook{Verb::kCreate, Unmarked(kWipeJob, {"pre-delete"})};
  EXPECT_FALSE(Send(hook).allowed());
  const Verdict verdict = Update(With(1, kUninstalling));
  EXPECT_FALSE(verdict.allowed());
  EXPECT_FALSE(verdict.writer_gone);
}

TEST_F(Races, AnUninstallOfAReplacedRecordDoesNotUnlockItsSuccessor) {
  Deploy(Chart({kClaim}));
  Begin(kPendingUpgrade, Chart({kClaim}));
  Record replaced = With(2, kUninstalling);
  EXPECT_TRUE(Update(replaced).writer_gone);
  replaced.uid = "an-earlier-secret";
  const Verdict verdict = Update(replaced);
  EXPECT_FALSE(verdict.allowed());
  EXPECT_FALSE(verdict.writer_gone);
}

TEST_F(Races, TheHookOfALostRecordIsRefusedThoughAnotherDeleteCameBetween) {
  Deploy(Chart({kClaim}));
  Record lost = With(1, kUninstalling);
  lost.contents.hooks = {HookOn(kWipeJob, {"pre-delete"}, "Running")};
  ASSERT_FALSE(Update(lost).allowed());
  ASSERT_FALSE(Send({Verb::kDelete, Marked(kClaim)}).allowed());
  EXPECT_FALSE(Send({Verb::kCreate, Unmarked(kWipeJob, {"pre-delete"})}).allowed());
}

TEST_F(Races, ACorruptRecordThatAppearsEndsARemovalAndItsTeardown) {
  Deploy(Chart({kClaim}));
  BeginRemoval(true);
  const std::string planned = VersionOf(release);
  Erase(1);
  EXPECT_EQ(VersionOf(release), planned);
  See({{.revision = 1, .fault = "not gzip", .uid = "another-secret"}});
  EXPECT_NE(VersionOf(release), planned);
  EXPECT_FALSE(release.removal);
}

TEST_F(Races, AFailedHookOfAnEarlierUninstallSaysNothingOfThisOne) {
  Deploy(Chart({kClaim}, {HookOn(kWipeJob, {"post-delete"})}));
  Set(1, kUninstalling);
  Evidence evidence;
  evidence.hooks.push_back({.object = Unmarked(kWipeJob, {"post-delete"})});
  evidence.hooks.back().failed = true;
  EXPECT_THAT(PlanRecovery(snapshot(), evidence, {}).blocked,
              HasSubstr("nothing shows that its writer is gone"));
}

TEST_F(Races, TheNewestIsTheHighestNumberWhateverTheOrderOfArrival) {
  for (int i = 0; i < 4; ++i) Deploy(Chart({kWeb}));
  Record third = With(3, kPendingUpgrade);
  const Record second = With(2, kDeployed);
  Corrupt(2);
  for (const int revision : {1, 3, 4}) Erase(revision);
  Write(Next(kFailed, Chart({kWeb})));
  Write(second);
  third.uid = "another-secret";
  third.deployed_at = now;
  Write(third);
  EXPECT_EQ(release.Newest()->record.revision, 3);
}

}  // namespace
}  // namespace belay::core
