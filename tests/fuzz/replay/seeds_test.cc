#include <gtest/gtest.h>

#include <filesystem>

#include "agent/base/files.h"
#include "tests/fuzz/targets/targets.h"

namespace belay::fuzz {
namespace {

// A seed that is refused by mistake would leave the fuzzer outside the code that it is meant to reach.
TEST(Seeds, AreAcceptedUnlessNamedBad) {
  const auto seeds = std::filesystem::path(__FILE__).parent_path().replace_filename("seeds");
  for (const Target& target : kTargets) {
    int accepted = 0;
    for (const std::filesystem::path& seed : std::filesystem::directory_iterator(seeds / target.name)) {
      const bool good = !seed.filename().string().starts_with("bad-");
      EXPECT_EQ(target.run(ReadFile(seed, 1 << 20).value()), good) << seed;
      accepted += good ? 1 : 0;
    }
    EXPECT_GT(accepted, 0) << target.name;
  }
}

}  // namespace
}  // namespace belay::fuzz
