// One thread and a fake clock. Each task is a fiber, and time passes only while all of them wait.
#pragma once

#include <queue>
#include <vector>

#include "agent/base/scheduler.h"
#include "tests/simulation/agent/random.h"

namespace belay::simulation {

using Milliseconds = std::chrono::milliseconds;

inline constexpr Clock::time_point kStart{std::chrono::hours(1)};

class FiberScheduler final : public Scheduler {
 public:
  struct Fiber;

  // With `order`, chance picks among the tasks that could run. Without, the oldest goes first.
  explicit FiberScheduler(Random* order) : order_(order) {}

  // Is the process's scheduler until `main`, and every task that has begun, has ended.
  void Run(std::function<void()> main);

  Time WallTime() override;
  Clock::time_point SteadyTime() override { return now_; }
  void Post(std::function<void()> task, Clock::duration delay) override;
  bool Wait(std::condition_variable_any& condition, Mutex& mutex, absl::FunctionRef<bool()> ready,
            Clock::time_point deadline, const std::stop_token& stop) override;
  void ForEach(std::size_t count, absl::FunctionRef<void(std::size_t)> work) override;

  // Returns `ready()`, once that is true or at the deadline.
  bool Until(absl::FunctionRef<bool()> ready, Clock::time_point deadline = Clock::time_point::max());
  void Sleep(Clock::duration length) { Suspend(now_ + length); }
  // Sets the clock ahead. Each timer that it passes fires late.
  void Skip(Clock::duration length) { now_ += length; }
  // The steady clock and the timers go on as before.
  void JumpWallClock(Seconds length) { wall_offset_ += length; }
  Seconds wall_offset() const { return wall_offset_; }

  // Cheaper than Until for a long wait.
  Fiber* current() const { return current_; }
  void Suspend(Clock::time_point deadline);
  void Wake(Fiber* fiber);

 private:
  // A task to begin, or a fiber to resume.
  struct Turn {
    Fiber* fiber = nullptr;
    std::uint64_t number = 0;  // The index of the task, or which of the fiber's waits.
  };
  struct Timer {
    Clock::time_point due;
    std::uint64_t serial = 0;
    Turn turn;

    bool operator<(const Timer& other) const {
      return std::tie(other.due, other.serial) < std::tie(due, serial);
    }
  };
  struct Waiter {
    Fiber* fiber = nullptr;
    const absl::FunctionRef<bool()>* ready = nullptr;
  };

  void FindWork();
  void Take(Turn turn);

  Random* const order_;
  Clock::time_point now_ = kStart;
  Seconds wall_offset_{};
  std::vector<std::function<void()>> tasks_;
  std::vector<Turn> runnable_;
  std::priority_queue<Timer> timers_;
  std::vector<Waiter> waiters_;
  std::uint64_t timers_set_ = 0;
  int begun_ = 0;  // Tasks that have yet to end.
  Fiber* current_ = nullptr;
};

}  // namespace belay::simulation
