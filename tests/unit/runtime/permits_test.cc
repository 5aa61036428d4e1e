// How a DeletePermit is recognised, and what the journal keeps of it.
#include "agent/core/permits.h"

#include <gmock/gmock.h>

#include "agent/core/classify.h"
#include "agent/core/history.h"
#include "agent/journal/merge.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {
namespace {

constexpr Time kPermitTime{Seconds(1'700'000'000)};

std::string DigestWith(const std::string& patch) {
  json object = json::parse(R"({"metadata": {"namespace": "prod", "name": "a", "uid": "1"},
                                "spec": {"release": "shop", "expiresAt": "2099-01-01T00:00:00Z"}})");
  object.merge_patch(json::parse(patch));
  return ToPermit(object).digest;
}

TEST(DeletePermit, IsKnownByWhatAPersonWrote) {
  EXPECT_EQ(DigestWith("{}"), DigestWith(R"({"metadata": {"uid": "2", "labels": {"chart": "2"}},
                                             "spec": {"expiresAt": "2099-01-01T01:00:00+01:00"}})"));
  EXPECT_NE(DigestWith("{}"), DigestWith(R"({"metadata": {"name": "b"}})"));
  EXPECT_NE(DigestWith("{}"), DigestWith(R"({"spec": {"expiresAt": "2098-01-01T00:00:00Z"}})"));
  EXPECT_EQ(DigestWith(R"({"metadata": {"generateName": "x-", "name": "x-1"}})"),
            DigestWith(R"({"metadata": {"generateName": "x-", "name": "x-2"}})"));

  json own = ToJson(Permit{.release = {"prod", "shop"}});
  own["metadata"]["name"] = "shop-1";
  const std::string first = ToPermit(own).digest;
  own["metadata"]["name"] = "shop-2";
  EXPECT_NE(ToPermit(own).digest, first);
}

TEST(DeletePermit, TheShortestCapRunsFromItsFirstCreation) {
  const auto capped = [](const char* length) {
    return ToPolicy({{"spec", {{"permits", {{"maxDuration", length}}}}}});
  };
  const Release release{.permits = {{.uid = "1", .digest = "d", .created = kPermitTime}}};
  const Settings settings =
      core::ResolveSettings(std::vector{capped("1d"), capped("1m"), ToPolicy({})}, release);
  const Permit copy{.uid = "2", .created = kPermitTime + Seconds(50), .expires = Time::max(), .digest = "d"};
  EXPECT_EQ(core::InEffect(copy, release, settings).expires, kPermitTime + Seconds(60));
}

TEST(DeletePermit, IsRememberedUntilItHasExpired) {
  const ReleaseSnapshot snapshot{.now = kPermitTime};
  const PermitNote lasting{
      .uid = "lasting", .expires = kPermitTime + std::chrono::days(1000), .revoked = true};
  Release release{.permits = {lasting}};
  for (int number = 0; number < 200; ++number)
    core::KeepPermitNote({.uid = std::to_string(number), .expires = kPermitTime, .spent = true}, snapshot,
                         release);
  EXPECT_EQ(release.permits.size(), 50);
  EXPECT_EQ(release.permits.front(), lasting);
  EXPECT_FALSE(core::MayForget(release, kPermitTime + std::chrono::days(999)));
  EXPECT_TRUE(core::MayForget(release, kPermitTime + std::chrono::days(1100)));

  Release imported;
  journal::MergeRelease(imported, release);
  EXPECT_EQ(imported.permits, release.permits);
}

}  // namespace
}  // namespace belay::runtime
