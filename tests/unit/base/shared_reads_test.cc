#include "agent/base/shared_reads.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

namespace belay {
namespace {

TEST(SharedReads, NobodyGetsAValueFromBeforeItAsked) {
  constexpr int kCallers = 16;
  constexpr int kCalls = 20;
  SharedReads<int, int> reads;
  std::atomic<int> version = 0;
  std::atomic<int> count = 0;
  const auto read = [&] {
    ++count;
    const int seen = version;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return seen;
  };
  std::vector<std::jthread> callers(kCallers);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int call = 0; call < kCalls; ++call) {
        const int written = ++version;
        EXPECT_GE(reads.Get(0, read), written);
      }
    });
  }
  callers.clear();
  EXPECT_LT(count, kCallers * kCalls);
}

TEST(SharedReads, AReadDoesNotWaitForAnotherKey) {
  SharedReads<int, int> reads;
  EXPECT_EQ(reads.Get(1, [&] { return 1 + reads.Get(2, [] { return 20; }); }), 21);
}

}  // namespace
}  // namespace belay
