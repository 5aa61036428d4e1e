// How belay's own resources are read.
#include "agent/runtime/resources.h"

#include <gmock/gmock.h>

#include "agent/core/classify.h"
#include "agent/core/volumes.h"

namespace belay::runtime {
namespace {

using namespace std::chrono_literals;

TEST(ReleasePolicy, SetsTheTimeInTheTrashAndTheLongestWins) {
  const std::string off = R"({"trash": {"enabled": false}})";
  const std::string hour = R"({"trash": {"keepFor": "1h"}})";
  const std::vector<std::pair<std::vector<std::string>, Seconds>> table = {
      {{"{}"}, 72h},
      {{R"({"trash": {}})"}, 72h},
      {{R"({"trash": {"keepFor": "1d12h"}})"}, 36h},
      {{R"({"trash": {"keepFor": "0s"}})"}, 72h},
      {{R"({"trash": {"keepFor": "soon"}})"}, 72h},
      {{R"({"trash": {"enabled": "no"}})"}, 72h},
      {{R"({"trash": {"enabled": false, "keepFor": "7d"}})"}, 0s},
      {{off, "{}"}, 0s},
      {{"{}", hour}, 1h},
      {{off, hour}, 1h},
      {{hour, off}, 1h},
      {{R"({"trash": {"enabled": true}})", hour}, 72h}};
  const Release release{.key = {"prod", "shop"}};
  for (const auto& [specs, time] : table) {
    const std::vector<Policy> policies =
        Transformed(specs, [](const std::string& spec) { return ToPolicy({{"spec", json::parse(spec)}}); });
    EXPECT_EQ(core::RetentionOf(release.key, core::ResolveSettings(policies, release)), time)
        << testing::PrintToString(specs);
  }
}

}  // namespace
}  // namespace belay::runtime
