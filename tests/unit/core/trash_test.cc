// What a release's trash remembers, and what a restore then chooses from it.
#include "agent/core/trash.h"

#include <absl/strings/str_join.h>

#include "agent/core/restore.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

const ObjectRef kLogs = ClaimRef("prod", "logs");
const ObjectRef kPassword{"", "Secret", "prod", "password"};
const ObjectRef kPostgres{"db.test", "Cluster", "prod", "postgres"};

// prod/shop has the claim db-1, on the volume pv-db-1, and the Secret password-1, which says "old".
struct Losses : testing::Test, Story {
  Losses() {
    Deploy(Chart({kWeb}));
    Make(kClaim, "db-1");
    Make(kPassword, "password-1", "old");
  }

  std::optional<Event> Change(const TrashChange& change) {
    return ChangeTrash(release, settings, change, bodies, now += 1s);
  }
  void Look() {
    Change(trash_change::Copied{Transformed(objects, [](auto& each) { return each.second; })});
  }
  void Make(const ObjectRef& ref, const std::string& uid, const std::string& body = "body") {
    objects[ref] = {ref, ref == kPassword ? Copy::Role::kSecret : Copy::Role::kData, uid, "1", body};
    bodies.insert(body);
    Look();
  }
  void Put(const Sighting& claim) {
    Change(trash_change::Put{{.name = "pv-" + claim.uid, .uid = claim.uid, .claim = claim, .time = now}});
  }
  void Lose(const ObjectRef& ref) {
    const std::string uid = objects.extract(ref).mapped().uid;
    Look();
    if (IsClaim(ref)) Put({ref, uid});
  }
  void Reinstall() {
    Erase(1);
    Deploy(Chart({kWeb}));
    Make(kPassword, "password-2", "new");
  }
  void StartRestore(const RestoreScope& scope = {}) {
    const Loss loss = ChooseLoss(release, scope).value();
    trash_change::BeginRestore begin{loss.restore};
    for (const TrashedVolume& volume : loss.volumes) begin.volumes.insert(volume.uid);
    Change(begin);
  }

  // The volumes, then what the Secret says, with a "!" if it replaces the live one.
  std::string Chosen(const RestoreScope& scope = {}) const {
    const Loss loss = ChooseLoss(release, scope).value();
    std::vector<std::string> words = Transformed(loss.volumes, &TrashedVolume::name);
    for (const Copy* copy : loss.copies) {
      if (copy->ref == kPassword) words.push_back(copy->body_id + (loss.restore.replaces_secrets ? "!" : ""));
    }
    return absl::StrJoin(words, " ");
  }

  std::map<ObjectRef, Copy> objects;
  std::set<std::string> bodies;
};

TEST_F(Losses, AnEntryIsMadeOnceForEachClaimAndKeepsItsReleaseInTheJournal) {
  EXPECT_TRUE(ChooseLoss(release, {}).value().empty());
  Lose(kClaim);
  Change(trash_change::Update{{{"db-1", 1h}}});
  const Trash before = release.trash;
  Put({kClaim, "db-1"});
  EXPECT_EQ(release.trash, before);
  Change(trash_change::Free{"db-1"});
  EXPECT_TRUE(release.trash.volumes.at(0).freed);
  EXPECT_TRUE(Change(trash_change::Put{{.uid = "db-1", .claim = {kClaim, "db-2"}}}));
  EXPECT_THAT(release.trash.volumes, ElementsAre(TrashedVolume{.uid = "db-1", .claim = {kClaim, "db-2"}}));
  Erase(1);
  BeginRemoval(true);
  EXPECT_FALSE(MayForget(release, now + 9000h));
  EXPECT_TRUE(Change(trash_change::Drop{"db-1"}));
  EXPECT_TRUE(MayForget(release, now + 9000h));
}

TEST_F(Losses, ADiskComesWithThePasswordOfItsTime) {
  Make(kPassword, "password-1", "rotated");
  Lose(kClaim);
  Make(kPassword, "password-1", "later");
  EXPECT_EQ(Chosen(), "pv-db-1 rotated!");
}

TEST_F(Losses, ANamespaceThatGoesPieceByPieceIsOneLoss) {
  Make(kLogs, "logs-1");
  Erase(1);
  for (const ObjectRef& ref : {kPassword, kClaim, kLogs}) Lose(ref);
  now += 48h;
  Look();
  EXPECT_EQ(Chosen(), "pv-db-1 pv-logs-1 old!");
  EXPECT_EQ(Chosen({.from = "pv-logs-1"}), "pv-logs-1 pv-db-1 old!");
  EXPECT_EQ(Chosen({{kLogs}}), "pv-logs-1 old");
  EXPECT_EQ(ChooseLoss(release, {}).value().point->revision, 1);
  EXPECT_TRUE(absl::IsNotFound(ChooseLoss(release, {.from = "pv-other"}).status()));
}

TEST_F(Losses, AnEmptyReinstallThatIsLostTooDoesNotHideTheData) {
  Lose(kClaim);
  Reinstall();
  Make(kClaim, "db-2");
  Make(kLogs, "logs-2");
  EXPECT_EQ(Chosen(), "pv-db-1 old!");
  Lose(kClaim);
  Lose(kLogs);
  EXPECT_EQ(Chosen(), "pv-db-1 old!");
  EXPECT_EQ(Chosen({.from = "pv-db-2"}), "pv-db-2 pv-logs-2 new!");
}

TEST_F(Losses, OfTwoThatAreFarApartTheLaterIsUndone) {
  Lose(kClaim);
  Reinstall();
  Make(kClaim, "db-2");
  now += 24h;
  Lose(kClaim);
  EXPECT_EQ(Chosen(), "pv-db-2 new!");
  EXPECT_EQ(Chosen({.from = "pv-db-1"}), "pv-db-1 old!");
}

TEST_F(Losses, ThoseOfTwoNamespacesOfOneNameAreNeverOne) {
  Lose(kClaim);
  Reinstall();
  Make(kClaim, "db-2");
  Lose(kClaim);
  release.trash.volumes.at(0).namespace_uid = "first";
  release.trash.volumes.at(1).namespace_uid = "second";
  EXPECT_EQ(Chosen(), "pv-db-2 new!");
  EXPECT_EQ(Chosen({.from = "pv-db-1"}), "pv-db-1 old!");
}

TEST_F(Losses, AClaimThatAnUpgradeMadeAgainIsNoStandIn) {
  Lose(kClaim);
  Deploy(Chart({kWeb}));
  Make(kClaim, "db-2");
  Lose(kClaim);
  EXPECT_EQ(Chosen(), "pv-db-2 old!");
}

TEST_F(Losses, AnUndoGoesBackToWhatTheRestoreFoundWhileItsVolumesAreThere) {
  EXPECT_TRUE(absl::IsNotFound(ChooseLoss(release, {.undo = true}).status()));
  Lose(kClaim);
  Reinstall();
  Make(kClaim, "db-2");
  StartRestore();
  EXPECT_EQ(Chosen({.undo = true}), "new!");
  Change(trash_change::Displace{{"db-2"}});
  Lose(kClaim);
  Make(kPassword, "password-2", "old");
  Change(trash_change::EndRestore{});
  EXPECT_EQ(Chosen({.undo = true}), "pv-db-2 new!");
  Change(trash_change::Drop{"db-2"});
  EXPECT_TRUE(absl::IsNotFound(ChooseLoss(release, {.undo = true}).status()));
}

TEST_F(Losses, EmptyingTheTrashSparesThePasswordOfAClaimThatIsStillThere) {
  Lose(kPassword);
  Change(trash_change::Empty{});
  Reinstall();
  Change(trash_change::Empty{});
  EXPECT_EQ(Chosen(), "old!");
  Lose(kClaim);
  Change(trash_change::Drop{"db-1"});
  Change(trash_change::Empty{});
  EXPECT_FALSE(BodyIds(release).contains("old"));
}

TEST_F(Losses, AnUndoneRestoreOfSecretsCanBeMadeAgain) {
  Reinstall();
  for (const auto& [undo, password, left] : {std::tuple(false, "old", ""), {true, "new", "old!"}}) {
    StartRestore({.undo = undo});
    Make(kPassword, "password-2", password);
    Change(trash_change::EndRestore{});
    EXPECT_EQ(Chosen(), left);
  }
}

TEST_F(Losses, AnUpgradeEndsAnUnfinishedRestoreAndItsVolumeGetsItsTimeAgain) {
  Lose(kClaim);
  StartRestore();
  now += 100h;
  Look();
  EXPECT_TRUE(ChooseLoss(release, {}).value().resumed);
  Deploy(Chart({kWeb}));
  Look();
  EXPECT_FALSE(ChooseLoss(release, {}).value().resumed);
  EXPECT_GT(release.trash.volumes.at(0).retention, 100h);
}

TEST_F(Losses, AClaimThatSurvivesKeepsItsPasswordUnlessAnInstallReplacedThat) {
  Make(kLogs, "logs-1");
  Lose(kLogs);
  Make(kPassword, "password-1", "rotated");
  EXPECT_EQ(Chosen(), "pv-logs-1 old");
  Change(trash_change::Drop{"logs-1"});
  EXPECT_EQ(Chosen(), "");
  Reinstall();
  EXPECT_EQ(Chosen(), "rotated!");
}

TEST_F(Losses, APointEndsWhenTheReleasesOwnSecretIsMadeAnewWithOtherData) {
  Make(kPassword, "password-2", "old");
  Make(kPassword, "password-2", "rotated");
  EXPECT_EQ(release.trash.points.size(), 1);
  Lose(kPassword);
  Make(kPassword, "password-3", "random");
  EXPECT_EQ(release.trash.points.size(), 2);
  const Story remade = *this;
  const auto with_claim = objects;
  for (const auto& [later, password] : {std::pair(1min, "rotated!"), {120min, "random!"}}) {
    std::tie(release, now, objects) = std::tuple(remade.release, remade.now + later, with_claim);
    Lose(kClaim);
    Change(trash_change::Empty{});
    EXPECT_EQ(Chosen(), std::string("pv-db-1 ") + password);
  }
}

TEST_F(Losses, ASecretThatWasMadeAnewComesBackAsItLastWas) {
  Make(kLogs, "logs-1");
  Lose(kLogs);
  Make(kPassword, "password-1", "rotated");
  Make(kPassword, "password-2", "random");
  Lose(kClaim);
  EXPECT_EQ(Chosen({.from = "pv-db-1"}), "pv-db-1 pv-logs-1 rotated!");
}

TEST_F(Losses, ASecretThatWasMadeAnewCanBeRestoredByName) {
  Lose(kPassword);
  EXPECT_EQ(Chosen({{kPassword}}), "old!");
  Make(kPassword, "password-2", "random");
  EXPECT_EQ(Chosen({{kPassword}}), "old!");
}

TEST_F(Losses, APasswordWrittenForAnEmptyClaimIsNotTheOldDisks) {
  Make(kLogs, "logs-1");
  Lose(kClaim);
  Make(kClaim, "db-2");
  Make(kPassword, "password-1", "random");
  Lose(kLogs);
  EXPECT_EQ(Chosen({.from = "pv-db-1"}), "pv-db-1 pv-logs-1 old!");
  EXPECT_EQ(Chosen(), "pv-db-1 pv-logs-1 old!");
}

TEST_F(Losses, ASecretThatWentLongBeforeStaysGone) {
  Lose(kPassword);
  now += 48h;
  Lose(kClaim);
  EXPECT_EQ(Chosen(), "pv-db-1");
}

TEST_F(Losses, AResourceComesWithItsOwnClaimsAlone) {
  objects[kClaim].holders = {kPostgres};
  Make(kPostgres, "postgres-1");
  Make(kLogs, "logs-1");
  objects[kClaim].holders.clear();
  for (const ObjectRef& ref : {kPostgres, kClaim, kLogs}) Lose(ref);
  EXPECT_EQ(Chosen({{{"", "cluster", "", "postgres"}}}), "pv-db-1 old!");
  EXPECT_FALSE(IsNamed({"", "Cluster", "other", "postgres"}, kPostgres));
  EXPECT_FALSE(IsNamed({"other.test", "Cluster", "", "postgres"}, kPostgres));
}

TEST_F(Losses, ARestoreResumesAndWhatItDisplacedIsTakenOnlyByName) {
  Lose(kClaim);
  Reinstall();
  Make(kClaim, "db-2");
  StartRestore();
  Change(trash_change::Displace{{"db-2"}});
  Lose(kClaim);
  now += 48h;
  EXPECT_TRUE(ChooseLoss(release, {}).value().resumed);
  StartRestore();
  EXPECT_EQ(Chosen(), "pv-db-1 old!");
  Change(trash_change::Drop{"db-1"});
  Change(trash_change::EndRestore{});
  EXPECT_THAT(ChooseLoss(release, {}).value().volumes, IsEmpty());
  EXPECT_EQ(FindInTrash(release, kClaim), nullptr);
  EXPECT_EQ(Chosen({.from = "pv-db-2"}), "pv-db-2 new!");
}

TEST_F(Losses, ARestoreThatGoesOnTakesWhatItHadBoundAndNoStandIn) {
  Make(kLogs, "logs-1");
  Lose(kClaim);
  StartRestore({{kClaim}});
  Make(kClaim, "stand-in");
  Lose(kClaim);
  EXPECT_EQ(Chosen(), "pv-db-1 old");
  Make(kClaim, "restored");
  Change(trash_change::Drop{"db-1"});
  EXPECT_EQ(Chosen(), "old");
  Lose(kClaim);
  Lose(kLogs);
  EXPECT_EQ(Chosen(), "pv-restored old");
}

TEST_F(Losses, AWholeRestoreThatGoesOnTakesAClaimThatHasGoneSince) {
  Make(kLogs, "logs-1");
  Lose(kClaim);
  StartRestore();
  Lose(kLogs);
  EXPECT_EQ(Chosen(), "pv-db-1 pv-logs-1 old");
}

TEST_F(Losses, ARestoreOfOneClaimLeavesTheOthersToTheNext) {
  Make(kLogs, "logs-1");
  Lose(kClaim);
  Lose(kLogs);
  StartRestore({{kLogs}});
  EXPECT_EQ(Chosen(), "pv-logs-1 old");
  Change(trash_change::Drop{"logs-1"});
  Change(trash_change::EndRestore{});
  EXPECT_THAT(Chosen(), testing::StartsWith("pv-db-1 old"));
}

TEST_F(Losses, NeitherTimeNorLaterPointsTakeAVolumesPassword) {
  Lose(kClaim);
  for (int each = 0; each < 100; ++each) {
    now += 24h;
    Make(kLogs, fmt::format("logs-{}", each));
    Make(kPassword, "password-1", std::to_string(each));
  }
  EXPECT_LT(release.trash.points.size(), 10);
  Change(trash_change::Empty{});
  EXPECT_EQ(Chosen(), "pv-db-1 old!");
  Change(trash_change::Drop{"db-1"});
  Change(trash_change::Empty{});
  EXPECT_FALSE(BodyIds(release).contains("old"));
}

}  // namespace
}  // namespace belay::core
