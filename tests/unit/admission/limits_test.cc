#include <gmock/gmock.h>

#include "agent/admission/review.h"
#include "agent/core/classify.h"
#include "agent/kube/object.h"

namespace belay::admission {
namespace {

absl::StatusOr<Review> DeletionWithSpec(const std::string& spec) {
  return ParseReview(R"({"request": {"uid": "r", "kind": {"kind": "Widget"}, "operation": "DELETE",
                         "oldObject": {"spec": )" +
                     spec + R"(, "metadata": {"annotations": {"a": "b"}}}}})");
}

TEST(Review, ReadsAnyObjectThatAnApiServerStores) {
  for (const std::string& spec :
       {std::string(R"({"maximum": 18446744073709552000})"), std::string("[-9223372036854776000]"),
        std::string(10'000, '[') + std::string(10'000, ']'), '"' + std::string(1'400'000, 'x') + '"'}) {
    const absl::StatusOr<Review> review = DeletionWithSpec(spec);
    ASSERT_EQ(review.status(), absl::OkStatus()) << spec.substr(0, 40);
    EXPECT_EQ(kube::Annotation(review->before, "a"), "b");
  }
}

TEST(Review, RefusesWhatNoApiServerSends) {
  for (const std::string& spec :
       {std::string("01"), std::string("1e999"), std::string(200'000, '[') + std::string(200'000, ']')})
    EXPECT_TRUE(absl::IsInvalidArgument(DeletionWithSpec(spec).status())) << spec.substr(0, 40);
}

TEST(DataObjects, PastTheirLimitAreKnownByTheirMarks) {
  const ObjectRef claim{"", "PersistentVolumeClaim", "shop", "late"};
  Release release{.key = {"shop", "db"}, .revisions = {{.record = {.contents = {.objects = {{claim}}}}}}};
  release.ledger.data.resize(9'999);
  Release full = release;
  full.ledger.data.emplace_back();
  for (Release* each : {&release, &full}) core::Classify(*each, {}, {}, {}, {});
  EXPECT_NE(release.FindData(claim), nullptr);
  EXPECT_EQ(full.ledger.data.size(), 10'000);
  EXPECT_TRUE(core::OwnsData(full, {.ref = claim, .mark = full.key}));
}

}  // namespace
}  // namespace belay::admission
