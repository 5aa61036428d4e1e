// What a release has now: how objects enter and leave its ledger, and what the guard makes of them.
#include <absl/time/time.h>
#include "agent/core/coverage.h"
#include "agent/core/crd_installers.h"
#include "agent/core/helm_runs.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

using ::testing::Field;
using ::testing::Not;

const ObjectRef kStore{"apps", "StatefulSet", "prod", "store"};
const ReleaseKey kHeir{"prod", "heir"};

struct Ledgers : testing::Test, Story {
  void DeployStore(int replicas) {
    Deploy(Chart({kStore}));
    stateful_sets["store"] = {.uid = "uid-store", .mark = kShop, .templates = {"data"}, .replicas = replicas};
    for (const std::string name : {"data-store-0", "data-store-1", "data-store-01", "data-store-x-0"})
      claims[name] = {.uid = "uid-" + name, .volume = "pv-" + name};
    SeeCluster();
  }

  Verdict Delete(const ObjectRequest& request) { return AdmitObject(snapshot(), live, request, attempts); }
  bool Refuses(const LiveObject& object) { return !Delete({.object = object}).allowed(); }
  bool RefusesClaim(const std::string& name) { return Refuses(Unmarked(ClaimRef("prod", name))); }

  std::vector<std::string> Coverage() const {
    std::vector<std::string> rows;
    CoverClaims(std::vector{snapshot()}, live, true, [&](const ClaimCoverage& row) {
      rows.push_back(fmt::format("{} {}", row.object.ref.name, row.cover));
    });
    return rows;
  }

  RefusedUninstalls attempts;
};

TEST_F(Ledgers, AStatefulSetsClaimsAreGuardedForAsLongAsTheirReplicasAreWanted) {
  DeployStore(2);
  EXPECT_TRUE(RefusesClaim("data-store-1"));
  EXPECT_THAT(Coverage(), ElementsAre("data-store-0 claim-template", "data-store-01 no-release",
                                      "data-store-1 claim-template", "data-store-x-0 no-release"));
  stateful_sets["store"].replicas = 1;
  SeeCluster();
  EXPECT_TRUE(RefusesClaim("data-store-0"));
  EXPECT_FALSE(RefusesClaim("data-store-1"));
  stateful_sets["store"].first_ordinal = 1;
  SeeCluster();
  EXPECT_FALSE(RefusesClaim("data-store-0"));
  stateful_sets["store"].replicas = 0;
  SeeCluster();
  EXPECT_TRUE(RefusesClaim("data-store-0"));
}

TEST_F(Ledgers, AClaimOutlastsItsStatefulSetButNotItsUid) {
  DeployStore(1);
  stateful_sets.clear();
  Deploy(Chart({kWeb}));
  SeeCluster();
  EXPECT_TRUE(RefusesClaim("data-store-0"));
  EXPECT_FALSE(Refuses({.ref = ClaimRef("prod", "data-store-0"), .uid = "another"}));
}

TEST_F(Ledgers, AClaimThatWasLetGoStaysGuardedUnderTheNextInstall) {
  DeployStore(1);
  BeginRemoval(false).let_go = true;
  Erase(1);
  stateful_sets.clear();
  Deploy(Chart({kWeb}));
  SeeCluster();
  EXPECT_TRUE(RefusesClaim("data-store-0"));
}

TEST_F(Ledgers, AScaledAwayClaimThatIsMarkedKeepStaysGuarded) {
  DeployStore(1);
  claims["data-store-1"].keep = true;
  SeeCluster();
  EXPECT_TRUE(RefusesClaim("data-store-1"));
}

TEST_F(Ledgers, ATestReplacesOnlyAClaimThatATestMade) {
  Deploy(Chart({}, {HookOn(kClaim, {"test"})}));
  EXPECT_FALSE(Refuses(Unmarked(kClaim, {"test"})));
  EXPECT_TRUE(Refuses(Unmarked(kClaim, {"pre-install"})));
}

TEST_F(Ledgers, AVolumeIsGuardedOnlyWhileItIsBoundToAGuardedClaim) {
  DeployStore(1);
  const auto bound_to = [](const std::string& name, const std::string& uid) {
    return LiveObject{.ref = {"", "PersistentVolume", "", "pv"},
                      .claim = Sighting{ClaimRef("prod", name), uid}};
  };
  EXPECT_TRUE(Refuses(bound_to("data-store-0", "uid-data-store-0")));
  EXPECT_FALSE(Refuses(bound_to("data-store-0", "an-earlier-claim")));
  EXPECT_FALSE(Refuses(bound_to("data-store-1", "uid-data-store-1")));
  EXPECT_TRUE(Delete({.object = bound_to("data-store-0", "uid-data-store-0"), .node_gone = true}).allowed());
}

TEST_F(Ledgers, AStatefulSetIsDataOnlyWhileItTakesItsClaimsAlong) {
  DeployStore(1);
  for (const bool deletes_claims : {true, false}) {
    stateful_sets["store"].deletes_claims = deletes_claims;
    SeeCluster();
    EXPECT_EQ(Refuses(Marked(kStore)), deletes_claims);
  }
}

TEST_F(Ledgers, ClaimsMoveWithTheMarksOfTheirStatefulSet) {
  DeployStore(1);
  stateful_sets["store"].mark = kHeir;
  SeeCluster();
  EXPECT_FALSE(RefusesClaim("data-store-0"));
}

TEST_F(Ledgers, TheLevelFallsOnlyWhenTheLastDataHasGoneWithAuthority) {
  for (const bool allowed : {true, false}) {
    Story story;
    story.Deploy(Chart({kWeb, kClaim}));
    story.claims["db"] = {.uid = "uid-db", .mark = kShop};
    story.SeeCluster();
    story.Deploy(Chart({kWeb}));
    EXPECT_EQ(story.release.level, Level::kProtected);
    story.release.ledger.data.front().may_go = allowed;
    story.claims.clear();
    story.SeeCluster();
    EXPECT_EQ(story.release.level, allowed ? Level::kObserved : Level::kProtected);
  }
}

TEST_F(Ledgers, RemembersWhatFailedAndPrunedRevisionsListed) {
  const auto policy = [](const std::string& name) {
    return ObjectRef{"networking.k8s.io", "NetworkPolicy", "prod", name};
  };
  Deploy(Chart({policy("a")}));
  Fail(Chart({policy("b")}));
  Fail(Chart({policy("c")}));
  EXPECT_THAT(release.ledger.former, ElementsAre(Field(&FormerObject::ref, policy("b"))));
  for (int upgrade = 0; upgrade < 15; ++upgrade) {
    Deploy(Chart({policy("c")}));
    Erase(upgrade + 1);
  }
  EXPECT_THAT(Transformed(release.ledger.former, &FormerObject::ref), ElementsAre(policy("b"), policy("a")));
}

TEST_F(Ledgers, KeepOutranksAPermitThatDoesNotNameTheObject) {
  Deploy(Chart({kClaim}));
  claims["db"] = {.uid = "uid-db", .mark = kShop, .keep = true};
  SeeCluster();
  LiveObject claim = Marked(kClaim);
  claim.keep = true;
  Grant();
  EXPECT_TRUE(Refuses(claim));
  EXPECT_TRUE(Refuses(Unmarked(kProd)));
  EXPECT_THAT(TextOf(Delete({.object = claim, .by_helm = true})), HasSubstr("goes on without it"));
  Grant({{"PersistentVolumeClaim", "", "db"}});
  EXPECT_FALSE(Refuses(claim));
}

TEST_F(Ledgers, CopiedMarksMakeNoMemberOnceTheRecordsHaveBeenRead) {
  Deploy(Chart({kClaim}));
  const LiveObject copy = Marked(ClaimRef("drill", "db"));
  EXPECT_FALSE(Refuses(copy));
  ReleaseSnapshot unread = snapshot();
  unread.stale = true;
  EXPECT_THAT(TextOf(AdmitObject(unread, live, {.object = copy}, attempts)),
              testing::AllOf(HasSubstr("refused"), Not(HasSubstr("belay permit"))));
}

TEST_F(Ledgers, AdviceRunsFromKeepingToAPermitForTheObjectAndStaysText) {
  settings.data_kinds = {{"", "*"}};
  const ObjectRef role{"rbac.authorization.k8s.io", "Role", "prod", "a'; rm -rf"};
  Deploy(Chart({role}));
  EXPECT_EQ(
      TextOf(Delete({.object = Marked(role)})),
      "belay refused to delete Role prod/a'; rm -rf: it is data of release prod/shop. To keep it and let the "
      "rest "
      R"(go on, run: kubectl annotate role.rbac.authorization.k8s.io 'a'\''; rm -rf' -n prod )"
      "helm.sh/resource-policy=keep. To delete it, with its data, run: belay permit shop -n prod --for 10m "
      R"(--object 'Role/a'\''; rm -rf')");
}

TEST_F(Ledgers, ARunOfHelmSpeaksOnlyForItsOwnUserAndOnlyUntilItEnds) {
  Deploy(Chart({kWeb}));
  HelmRuns runs;
  runs.Begin("bob", Next(kPendingUpgrade, {}), {kWeb}, {}, now);
  Begin(kPendingUpgrade, {});
  runs.Expire(release, now + 60min);
  EXPECT_TRUE(runs.Deletes("bob", kWeb));
  EXPECT_FALSE(runs.Deletes("alice", kWeb));
  Set(2, kDeployed);
  runs.Expire(release, now);
  EXPECT_TRUE(runs.empty());
}

struct CrdInstallers : testing::Test {
  enum Chart : std::uint8_t { kFlat, kWithSubcharts, kListing };

  Release& Install(const std::string& name, Seconds after, Chart chart, const std::string& manager = "helm") {
    const Record first{.revision = 1,
                       .status = kDeployed,
                       .has_subcharts = chart == kWithSubcharts,
                       .created = Story::kStart + after,
                       .manager = manager};
    const auto release = std::make_shared<Release>(Release{.key = {"prod", name}, .revisions = {{first}}});
    if (chart == kListing) release->ledger.data.push_back({kCrd, Origin::kCrdFolder, 1});
    releases.push_back(release);
    return *release;
  }

  static void Hold(Release& release) {
    if (release.ledger.data.empty()) release.ledger.data.push_back({kCrd, Origin::kCrdFolder});
    release.ledger.data.front().uid = "uid";
  }

  // The installer's name, and then the rival's.
  std::string Found() const {
    LiveCrds crds = {{kCrd.name,
                      {.uid = "uid",
                       .created = Story::kStart,
                       .watched = watched,
                       .first_version = "100",
                       .managers = {"helm"}}}};
    FindInstallers(releases, crds);
    const LiveCrd& crd = crds.at(kCrd.name);
    return crd.installer.value_or(ReleaseKey()).name + (crd.rival ? " or " + crd.rival->name : "");
  }

  std::vector<std::shared_ptr<const Release>> releases;
  bool watched = true;
};

TEST_F(CrdInstallers, ACrdIsTheNextInstallsThatCouldHaveBroughtIt) {
  watched = false;
  Install("before", -1s, kWithSubcharts);
  Install("flat", 1s, kFlat);
  Install("forged", 1s, kWithSubcharts, "curl");
  Install("late", 3min, kWithSubcharts);
  EXPECT_EQ(Found(), "");
  Install("later", 20s, kWithSubcharts);
  Install("next", 3s, kWithSubcharts);
  EXPECT_EQ(Found(), "next");
}

TEST_F(CrdInstallers, AnInstallThatRanAtTheSameTimeYieldsToBetterEvidence) {
  Hold(Install("flat", 0s, kFlat));
  EXPECT_EQ(Found(), "flat");
  Install("parent", 1s, kWithSubcharts);
  EXPECT_EQ(Found(), "parent");
  Install("lister", 2s, kListing);
  EXPECT_EQ(Found(), "lister or parent");
}

TEST_F(CrdInstallers, AnInstallThatEndedEarlierInTheSameSecondHasNoPart) {
  Record& record = Install("neighbour", 0s, kWithSubcharts).revisions.front().record;
  record.resource_version = "99";
  EXPECT_EQ(Found(), "");
  record.resource_version = "101";
  EXPECT_EQ(Found(), "neighbour");
}

TEST_F(CrdInstallers, ALaterInstallTakesNothing) {
  Hold(Install("operator", 1s, kFlat));
  Install("user", 5s, kFlat);
  Install("parent", 12s, kWithSubcharts);
  Hold(Install("lister", 12s, kListing));
  EXPECT_EQ(Found(), "operator");
}

TEST_F(CrdInstallers, NorDoesOneWhoseTimeIsItsOwnWord) {
  Hold(Install("operator", 1s, kWithSubcharts));
  Record& forged = Install("tenant", 1h, kListing).revisions.front().record;
  forged.revision = 2;
  forged.install = absl::FormatTime(absl::FromChrono(Story::kStart + 1s), absl::UTCTimeZone());
  EXPECT_EQ(Found(), "operator");
}

TEST_F(CrdInstallers, TwoChartsWithSubchartsAreRivalsUntilOneHasGone) {
  Hold(Install("first", 1s, kWithSubcharts));
  Release& second = Install("second", 2s, kWithSubcharts);
  EXPECT_EQ(Found(), "first or second");
  second.revisions.front().record.status = kUninstalled;
  EXPECT_EQ(Found(), "first");
}

}  // namespace
}  // namespace belay::core
