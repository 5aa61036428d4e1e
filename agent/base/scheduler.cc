#include "agent/base/scheduler.h"

#include <malloc.h>

#include <atomic>
#include <deque>
#include <thread>

namespace belay {
namespace {

constexpr std::chrono::seconds kIdleThreadLifetime{1};
constexpr std::size_t kForEachWidth = 8;

class ThreadPool final : public Scheduler {
 public:
  Time WallTime() override { return std::chrono::floor<Seconds>(std::chrono::system_clock::now()); }
  Clock::time_point SteadyTime() override { return std::chrono::steady_clock::now(); }

  void Post(std::function<void()> task, Clock::duration delay) override {
    const MutexLock lock(mutex_);
    const auto entry = tasks_.emplace(SteadyTime() + delay, std::move(task));
    if (idle_ == 0) {
      AddThread();
    } else if (entry == tasks_.begin()) {
      changed_.notify_one();
    }
  }

  bool Wait(std::condition_variable_any& condition, Mutex& mutex, absl::FunctionRef<bool()> ready,
            Clock::time_point deadline, const std::stop_token& stop) override {
    if (deadline == Clock::time_point::max()) return condition.wait(mutex, stop, ready);
    return condition.wait_until(mutex, stop, deadline, ready);
  }

  void ForEach(std::size_t count, absl::FunctionRef<void(std::size_t)> work) override {
    std::atomic<std::size_t> next = 0;
    const auto drain = [&] {
      for (std::size_t index = next++; index < count; index = next++) work(index);
    };
    TaskGroup others(kForEachWidth);
    for (std::size_t i = 1; i < std::min(count, kForEachWidth); ++i) others.Post(drain);
    drain();
  }

 private:
  void AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ++idle_;
    std::thread([this] { Work(); }).detach();
  }

  // While tasks are queued, some thread is idle and knows when the first is due.
  void Work() {
    mutex_.lock();
    for (Clock::time_point retire = SteadyTime() + kIdleThreadLifetime;;) {
      const Clock::time_point now = SteadyTime();
      const Clock::time_point due = tasks_.empty() ? now + std::chrono::hours(1) : tasks_.begin()->first;
      if (due <= now) {
        std::function<void()> task = std::move(tasks_.extract(tasks_.begin()).mapped());
        --idle_;
        if (!tasks_.empty()) idle_ == 0 ? AddThread() : changed_.notify_one();
        mutex_.unlock();
        std::exchange(task, nullptr)();
        mutex_.lock();
        ++idle_;
        retire = SteadyTime() + kIdleThreadLifetime;
      } else if (now >= retire && idle_ > 1) {
        break;
      } else {
        changed_.wait_until(mutex_, now >= retire ? due : std::min(due, retire));
      }
    }
    const bool at_rest = --idle_ == 1;
    changed_.notify_one();
    mutex_.unlock();
    // glibc would keep what the last burst has freed.
    if (at_rest) malloc_trim(0);
  }

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::multimap<Clock::time_point, std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  int idle_ ABSL_GUARDED_BY(mutex_) = 0;
};

Scheduler* replacement = nullptr;

}  // namespace

Scheduler& Scheduler::Current() {
  // Never destroyed: its idle threads outlast main.
  static auto* const pool = new ThreadPool;
  return replacement == nullptr ? *pool : *replacement;
}

void Scheduler::Replace(Scheduler* scheduler) { replacement = scheduler; }

Clock::time_point Clock::now() { return Scheduler::Current().SteadyTime(); }

bool Pause(Clock::duration length, const std::stop_token& stop) {
  Mutex mutex;
  const MutexLock lock(mutex);
  Condition().Wait(mutex, [] { return false; }, Clock::now() + length, stop);
  return !stop.stop_requested();
}

struct TaskGroup::Queue {
  explicit Queue(int most) : limit(most) {}

  // Returns whether the caller must now Drain.
  bool Add(std::function<void()> task) {
    const MutexLock lock(mutex);
    if (stopped) return false;
    waiting.push_back(std::move(task));
    if (running == limit) return false;
    ++running;
    return true;
  }

  void Drain() {
    mutex.lock();
    while (!waiting.empty()) {
      std::function<void()> task = std::move(waiting.front());
      waiting.pop_front();
      mutex.unlock();
      std::exchange(task, nullptr)();
      mutex.lock();
    }
    --running;
    ended.NotifyAll();
    mutex.unlock();
  }

  const int limit;
  Mutex mutex;
  Condition ended;
  std::deque<std::function<void()>> waiting ABSL_GUARDED_BY(mutex);
  int running ABSL_GUARDED_BY(mutex) = 0;
  bool stopped ABSL_GUARDED_BY(mutex) = false;
};

TaskGroup::TaskGroup(int limit) : queue_(std::make_shared<Queue>(limit)) {}

void TaskGroup::Post(std::function<void()> task, Clock::duration delay) {
  if (delay > Clock::duration()) {
    auto due = [queue = queue_, task = std::move(task)]() mutable {
      if (queue->Add(std::move(task))) queue->Drain();
    };
    Scheduler::Current().Post(std::move(due), delay);
  } else if (queue_->Add(std::move(task))) {
    Scheduler::Current().Post([queue = queue_] { queue->Drain(); }, {});
  }
}

void TaskGroup::Stop() {
  std::deque<std::function<void()>> dropped;
  Queue& queue = *queue_;
  {
    const MutexLock lock(queue.mutex);
    queue.stopped = true;
    dropped.swap(queue.waiting);
  }
  stop_.request_stop();
  const MutexLock lock(queue.mutex);
  queue.ended.Wait(queue.mutex, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return queue.running == 0; });
}

}  // namespace belay
