// A release's trash in the journal's codec, and in an import.
#include "agent/core/restore.h"
#include "agent/core/volumes.h"
#include "agent/journal/merge.h"
#include "agent/journal/release_codec.h"
#include "tests/unit/journal/fixture.h"

namespace belay::journal {
namespace {

absl::StatusOr<Release> RoundTrip(const Release& release) {
  return DecodeRelease(json::parse(Encode(release)));
}

// The claim `uid` went after the first point, and its volume's time is up.
Release WithLoss(const std::string& uid) {
  const ObjectRef claim = ClaimRef("retail", "db");
  const ObjectRef secret{"", "Secret", "retail", "password"};
  return {.key = Shop(),
          .trash = {{{.name = uid, .uid = uid, .claim = {claim, uid}, .time = At(0), .served = Seconds(1)}},
                    {{1, At(0), uid}, {2, std::nullopt, uid}},
                    {{.ref = claim, .uid = uid, .since = 1, .gone_at = 2},
                     {secret, Copy::Role::kSecret, "secret-" + uid, "1", uid, {}, 1}}}};
}

TEST(TrashCodec, KeepsEveryField) {
  const ObjectRef ref{"db.example", "Cluster", "retail", "db"};
  Release release{.key = Shop()};
  release.trash.volumes = {{"pv",
                            "pv-uid",
                            {ref, "claim-uid"},
                            "namespace-uid",
                            "8Gi",
                            At(1),
                            true,
                            true,
                            "who",
                            true,
                            std::chrono::days(3650),
                            Seconds(5),
                            "volume",
                            true,
                            true,
                            true}};
  release.trash.points = {{3, At(2), "2024", 7, "record", true}, {4}};
  for (const auto role :
       {Copy::Role::kNamespace, Copy::Role::kSecret, Copy::Role::kNearbySecret, Copy::Role::kInstance})
    release.trash.copies.push_back({ref, role, "uid", "99", "copy", {ref}, 2, 4, 3, At(3)});
  release.trash.restore = Restore{{{ref}, "pv", true}, 3, true, At(4), {"displaced"}, 4, "record"};
  release.trash.undo = Restore{.point = 4};
  release.trash.restored_point = 2;
  EXPECT_EQ(RoundTrip(release).value(), release);
  EXPECT_THAT(BodyIds(release), testing::ElementsAre("copy", "record", "volume"));
}

TEST(TrashCodec, RefusesPointsOutOfOrderAndNegativeTimes) {
  Release release = WithLoss("old");
  for (const std::vector<RestorePoint>& points : std::vector<std::vector<RestorePoint>>{
           {}, {{0}}, {{1, At(0)}}, {{1}, {2}}, {{2, At(0)}, {2}}, {{2, At(0)}, {1}}}) {
    release.trash.points = points;
    ExpectError(RoundTrip(release), absl::StatusCode::kInvalidArgument, "release.trash.points");
  }
  ExpectError(DecodeRelease(json::parse(R"({"trash":{"volumes":[{"retention":-1}]}})")),
              absl::StatusCode::kInvalidArgument, "release.trash.volumes.retention");
}

TEST(TrashMerge, AnImportedEntryNeverExpiresAndNoRestoreComesWithIt) {
  const Volume volume{.claim = {{}, "old"}, .reclaim_policy = "Retain", .former_policy = "Delete"};
  const auto expiry = [&](const Release& release) {
    return core::TrashItem{Shop(), release.trash.volumes.at(0), volume}.ExpiryAt(At(1'000'000));
  };
  Release exported = WithLoss("old");
  EXPECT_EQ(expiry(exported), core::Expiry::kDue);
  exported.trash.volumes[0].wanted = true;
  exported.trash.restore.emplace();
  Release fresh{.key = Shop()};
  MergeRelease(fresh, exported);
  EXPECT_EQ(expiry(fresh), core::Expiry::kInherited);
  EXPECT_FALSE(fresh.trash.restore);
  Release own = WithLoss("old");
  MergeRelease(own, exported);
  EXPECT_EQ(own, WithLoss("old"));
}

TEST(TrashMerge, AnInheritedEntryLearnsWhatItsVolumeDoesNotSay) {
  Release exported = WithLoss("old");
  exported.trash.volumes[0].who = "ann";
  exported.trash.volumes[0].passed_over = true;
  Release release = WithLoss("old");
  release.trash.volumes[0].inherited = true;
  MergeRelease(release, exported);
  EXPECT_EQ(release.trash.volumes.at(0).who, "ann");
  EXPECT_TRUE(release.trash.volumes.at(0).passed_over && release.trash.volumes.at(0).inherited);
}

TEST(TrashMerge, EachVolumeKeepsItsOwnSecret) {
  Release release = WithLoss("new");
  release.trash.restore = Restore{.point = 1, .first_point = 2};
  release.trash.restored_point = 1;
  MergeRelease(release, WithLoss("old"));
  for (const std::string name : {"old", "new"}) {
    const core::Loss loss = core::ChooseLoss(release, {.from = name}).value();
    EXPECT_THAT(Transformed(loss.copies, &Copy::uid), testing::ElementsAre(name, "secret-" + name));
  }
  EXPECT_EQ(core::ChooseLoss(release, {}).value().point->install, "new");
  EXPECT_EQ(release.trash.restored_point, release.trash.restore->point);
  const Release once = RoundTrip(release).value();
  MergeRelease(release, WithLoss("old"));
  EXPECT_EQ(release, once);
}

TEST(TrashMerge, LeavesAReleaseThatCanBeReadAtTheLargestNumberThatAnImportTakes) {
  Release exported = WithLoss("old");
  exported.trash.points.back().number = kMaxImportedPoint;
  Release release = WithLoss("new");
  MergeRelease(release, exported);
  ASSERT_OK(RoundTrip(release));
  EXPECT_GT(release.trash.points.back().number, kMaxImportedPoint);
}

}  // namespace
}  // namespace belay::journal
