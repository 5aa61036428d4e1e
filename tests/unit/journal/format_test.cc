// What a release that was stored in an earlier format becomes.
#include "agent/core/history.h"
#include "agent/journal/release_codec.h"
#include "tests/unit/journal/fixture.h"

namespace belay::journal {
namespace {

constexpr std::string_view kFormat1Release = R"({
  "key": {"namespace": "retail", "name": "shop"}, "level": "Protected",
  "data": [{"ref": {"kind": "PersistentVolumeClaim", "namespace": "retail", "name": "db"}, "origin": "hook"}],
  "sightings": [{"ref": {"kind": "Service", "namespace": "retail", "name": "web"}, "uid": "web-uid"}],
  "revisions": [{"presence": "pruned", "record": {"revision": 1}},
                {"presence": "live", "record": {"revision": 2, "uid": "secret", "resource_version": "7"}}]})";

TEST(Format1, KeepsItsDataAndHasEachLiveRecordReadOnceMore) {
  Release release = DecodeRelease(json::parse(kFormat1Release)).value();
  EXPECT_THAT(release.ledger.data, testing::ElementsAre(DataObject{ClaimRef("retail", "db"), Origin::kHook}));
  EXPECT_EQ(release.ledger.sightings.at(0).uid, "web-uid");
  const LiveObject secret{.uid = "secret", .resource_version = "7"};
  EXPECT_FALSE(core::HasRecord(release, secret));

  EXPECT_THAT(core::Observe(release, {{2, release.revisions.back().record}}, At(0)), testing::IsEmpty());

  EXPECT_TRUE(core::HasRecord(DecodeRelease(json::parse(Encode(release))).value(), secret));
}

}  // namespace
}  // namespace belay::journal
