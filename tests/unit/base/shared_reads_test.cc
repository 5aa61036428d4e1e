#include "agent/base/shared_reads.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

namespace belay {
namespace {

TEST(SharedReads, EveryCallerGetsAReadThatBeganAfterItAsked) {
  constexpr int kCallers = 8;
  constexpr int kCalls = 50;
  SharedReads<int> shared;
  std::atomic<int> world = 0;
  std::atomic<int> seen = 0;
  std::atomic<int> reads = 0;
  const auto read = [&] {
    const int value = world;
    ++reads;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    seen = value;
    return absl::OkStatus();
  };
  const auto call = [&] {
    for (int i = 0; i < kCalls; ++i) {
      const int written = ++world;
      EXPECT_TRUE(shared.Run(1, read).ok());
      EXPECT_GE(seen, written);
    }
  };
  std::vector<std::jthread> callers(kCallers);
  for (std::jthread& caller : callers) caller = std::jthread(call);
  callers.clear();
  EXPECT_LT(reads, kCallers * kCalls);
}

TEST(SharedReads, KeysAreApartAndAFailureIsNotKept) {
  SharedReads<int> shared;
  const auto nested = [&] { return shared.Run(2, [] { return absl::UnavailableError("down"); }); };
  EXPECT_TRUE(absl::IsUnavailable(shared.Run(1, nested)));
  EXPECT_TRUE(shared.Run(1, [] { return absl::OkStatus(); }).ok());
}

}  // namespace
}  // namespace belay
