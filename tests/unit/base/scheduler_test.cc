#include "agent/base/scheduler.h"

#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <latch>

#include "agent/base/turns.h"

namespace belay {
namespace {

using namespace std::chrono_literals;

TEST(TaskGroup, RunsInOrderAndDelayedTasksWhenDue) {
  std::vector<int> order;
  std::latch done(1);
  TaskGroup tasks(1);
  tasks.Post([&] { order.push_back(-1); }, 24h);
  for (int i = 0; i < 3; ++i) tasks.Post([&, i] { order.push_back(i); });
  const Clock::time_point start = Clock::now();
  tasks.Post([&] { done.count_down(); }, 20ms);
  done.wait();
  EXPECT_GE(Clock::now() - start, 20ms);
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2));
}

TEST(TaskGroup, RunsAsManyAsItsLimitAndNoMore) {
  constexpr int kLimit = 20;
  std::atomic<int> started = 0;
  std::latch full(kLimit);
  TaskGroup tasks(kLimit);
  for (int i = 0; i < 2 * kLimit; ++i) {
    tasks.Post([&] {
      if (++started <= kLimit) full.count_down();
      Pause(24h, tasks.stop_token());
    });
  }
  full.wait();
  tasks.Stop();
  EXPECT_EQ(started, kLimit);
}

TEST(TaskGroup, StopWaitsForWhatRunsAndDropsTheRest) {
  const auto held = std::make_shared<int>(0);
  std::latch running(1);
  TaskGroup tasks(1);
  tasks.Post([&, held] {
    running.count_down();
    EXPECT_FALSE(Pause(24h, tasks.stop_token()));
    tasks.Post([held] { *held = -1; });
    *held = 1;
  });
  tasks.Post([held] { *held = -1; });
  running.wait();
  tasks.Stop();
  EXPECT_EQ(*held, 1);
  EXPECT_EQ(held.use_count(), 1);
}

TEST(TaskGroup, ADelayedTaskDoesNotRunOnceItsGroupIsGone) {
  std::promise<bool> ran;
  std::future<bool> outcome = ran.get_future();
  TaskGroup(1).Post(
      [promise = std::make_shared<std::promise<bool>>(std::move(ran))] { promise->set_value(true); }, 500ms);
  EXPECT_THROW(outcome.get(), std::future_error);
}

TEST(Scheduler, ForEachCallsEachIndexOnceAndSeveralAtOnce) {
  std::vector<int> calls(100);
  std::latch both(2);
  Scheduler::Current().ForEach(calls.size(), [&](std::size_t index) {
    if (index < 2) both.arrive_and_wait();
    ++calls[index];
  });
  EXPECT_THAT(calls, testing::Each(1));
  Scheduler::Current().ForEach(0, [](std::size_t) { FAIL(); });
}

TEST(Condition, EndsWhenReadyAtTheDeadlineOrOnAStop) {
  Mutex mutex;
  Condition changed;
  bool ready = false;
  const auto is_ready = [&] { return ready; };
  std::stop_source stop;
  TaskGroup tasks(1);
  const MutexLock lock(mutex);
  EXPECT_FALSE(changed.Wait(mutex, is_ready, Clock::now() + 1ms));
  tasks.Post([&] { stop.request_stop(); });
  EXPECT_FALSE(changed.Wait(mutex, is_ready, Clock::time_point::max(), stop.get_token()));
  tasks.Post([&] {
    const MutexLock inner(mutex);
    ready = true;
    changed.NotifyAll();
  });
  EXPECT_TRUE(changed.Wait(mutex, is_ready));
}

TEST(Turns, HandsTheResourceToOneAtATime) {
  Turns<int> count;
  Scheduler::Current().ForEach(50, [&](std::size_t) {
    const auto turn = count.Take();
    const int seen = *turn;
    Pause(100us);
    *turn = seen + 1;
  });
  std::stop_source stop;
  stop.request_stop();
  const auto turn = count.Take(stop.get_token());
  EXPECT_EQ(*turn, 50);
  EXPECT_EQ(count.Take(stop.get_token()), nullptr);
}

}  // namespace
}  // namespace belay
