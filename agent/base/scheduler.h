// The process's clock, threads and waits, behind one interface that the simulation replaces.
#pragma once

#include <absl/functional/function_ref.h>

#include <condition_variable>
#include <stop_token>

#include "agent/base/mutex.h"
#include "agent/model/common.h"

namespace belay {

// Like std::chrono::steady_clock.
struct Clock {
  using duration = std::chrono::steady_clock::duration;
  using time_point = std::chrono::steady_clock::time_point;
  static time_point now();
};

// Thread-safe. The default is a pool that adds a thread when all are busy, and ends those that stay idle.
class Scheduler {
 public:
  static Scheduler& Current();
  // Null brings the default back. Nothing may be running or queued.
  static void Replace(Scheduler* scheduler);
  virtual ~Scheduler() = default;

  virtual Time WallTime() = 0;
  virtual Clock::time_point SteadyTime() = 0;
  // `task` may block, and never runs on the caller's stack.
  virtual void Post(std::function<void()> task, Clock::duration delay) = 0;
  // As Condition::Wait.
  virtual bool Wait(std::condition_variable_any& condition, Mutex& mutex, absl::FunctionRef<bool()> ready,
                    Clock::time_point deadline, const std::stop_token& stop) = 0;
  // Calls `work` with each index below `count`, several at once, and returns when all have.
  virtual void ForEach(std::size_t count, absl::FunctionRef<void(std::size_t)> work) = 0;
};

// Transformed, with several calls at once.
template <typename Item>
auto InParallel(const std::vector<Item>& items, auto function) {
  std::vector<decltype(function(items[0]))> results(items.size());
  Scheduler::Current().ForEach(items.size(), [&](std::size_t i) { results[i] = function(items[i]); });
  return results;
}

class Condition {
 public:
  // Releases `mutex` until `ready`, the deadline or the stop. Returns `ready()`, which it calls locked.
  bool Wait(Mutex& mutex, absl::FunctionRef<bool()> ready,
            Clock::time_point deadline = Clock::time_point::max(), const std::stop_token& stop = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return Scheduler::Current().Wait(condition_, mutex, ready, deadline, stop);
  }
  void NotifyAll() { condition_.notify_all(); }

 private:
  std::condition_variable_any condition_;
};

// False when `stop` cut the pause short.
bool Pause(Clock::duration length, const std::stop_token& stop = {});

// The tasks of one owner, started in order and at most `limit` at once. Thread-safe.
class TaskGroup {
 public:
  explicit TaskGroup(int limit);
  TaskGroup(const TaskGroup&) = delete;
  TaskGroup& operator=(const TaskGroup&) = delete;
  ~TaskGroup() { Stop(); }

  void Post(std::function<void()> task, Clock::duration delay = {});
  // Drops the tasks that have not started, now and later, and waits for the others. Not for one of them.
  // A delayed task is destroyed only when it falls due.
  void Stop();
  // Requested by Stop before it waits.
  std::stop_token stop_token() const { return stop_.get_token(); }

 private:
  struct Queue;
  const std::shared_ptr<Queue> queue_;
  std::stop_source stop_;
};

}  // namespace belay
