#include "tests/simulation/agent/scheduler.h"

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <stdexcept>

namespace belay::simulation {

// Runs one task after another, and outlives the scheduler, so that its stack is mapped once.
struct FiberScheduler::Fiber {
  static constexpr std::size_t kStackBytes = std::size_t{512} << 10;

  Fiber()
      : own(std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
            [this](boost::context::fiber&& first) -> boost::context::fiber {
              for (caller = std::move(first);; Yield()) {
                task();
                task = nullptr;
              }
            }) {}

  static std::vector<Fiber*>& Idle() {
    static auto* const idle = new std::vector<Fiber*>;
    return *idle;
  }
  void Yield() { caller = std::move(caller).resume(); }

  boost::context::fiber own;
  boost::context::fiber caller;
  std::function<void()> task;
  std::uint64_t wait = 0;  // Odd while it is suspended.
};

void FiberScheduler::Run(std::function<void()> main) {
  constexpr int kMostTurns = 2'000'000;
  Scheduler::Replace(this);
  Post(std::move(main), {});
  for (int turns = 0; begun_ > 0 || !runnable_.empty(); ++turns) {
    if (turns == kMostTurns) throw std::runtime_error("its tasks never come to an end");
    while (runnable_.empty()) FindWork();
    const int count = static_cast<int>(runnable_.size());
    const auto next = runnable_.begin() + (order_ == nullptr || count == 1 ? 0 : order_->Below(count));
    const Turn turn = *next;
    runnable_.erase(next);
    Take(turn);
  }
  tasks_.clear();
  Scheduler::Replace(nullptr);
}

void FiberScheduler::FindWork() {
  for (const Waiter& waiter : waiters_) {
    if ((*waiter.ready)()) Wake(waiter.fiber);
  }
  while (runnable_.empty() || (!timers_.empty() && timers_.top().due <= now_)) {
    if (timers_.empty()) throw std::runtime_error("its tasks wait for each other");
    const Timer timer = timers_.top();
    timers_.pop();
    if (timer.turn.fiber != nullptr && timer.turn.fiber->wait != timer.turn.number) continue;
    now_ = std::max(now_, timer.due);
    timer.turn.fiber == nullptr ? runnable_.push_back(timer.turn) : Wake(timer.turn.fiber);
  }
}

void FiberScheduler::Take(Turn turn) {
  std::vector<Fiber*>& idle = Fiber::Idle();
  if (turn.fiber == nullptr) {
    if (idle.empty()) idle.push_back(new Fiber);
    turn.fiber = idle.back();
    idle.pop_back();
    turn.fiber->task = std::exchange(tasks_[turn.number], nullptr);
    ++begun_;
  }
  current_ = turn.fiber;
  current_->own = std::move(current_->own).resume();
  if (current_->task) return;
  --begun_;
  idle.push_back(current_);
}

Time FiberScheduler::WallTime() {
  return Time(Seconds(1'700'000'000) + wall_offset_ + std::chrono::floor<Seconds>(now_ - kStart));
}

void FiberScheduler::Post(std::function<void()> task, Clock::duration delay) {
  const Turn turn{.number = tasks_.size()};
  tasks_.push_back(std::move(task));
  delay > Clock::duration() ? timers_.push({now_ + delay, ++timers_set_, turn}) : runnable_.push_back(turn);
}

void FiberScheduler::Suspend(Clock::time_point deadline) {
  ++current_->wait;
  if (deadline != Clock::time_point::max())
    timers_.push({deadline, ++timers_set_, {current_, current_->wait}});
  current_->Yield();
}

void FiberScheduler::Wake(Fiber* fiber) {
  if (fiber->wait % 2 == 0) return;
  ++fiber->wait;
  runnable_.push_back({fiber});
}

bool FiberScheduler::Until(absl::FunctionRef<bool()> ready, Clock::time_point deadline) {
  while (!ready()) {
    if (now_ >= deadline) return false;
    waiters_.push_back({current_, &ready});
    Suspend(deadline);
    std::erase_if(waiters_, [this](const Waiter& waiter) { return waiter.fiber == current_; });
  }
  return true;
}

bool FiberScheduler::Wait(std::condition_variable_any& /*condition*/, Mutex& mutex,
                          absl::FunctionRef<bool()> ready, Clock::time_point deadline,
                          const std::stop_token& stop) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  mutex.unlock();
  Until([&] { return ready() || stop.stop_requested(); }, deadline);
  mutex.lock();
  return ready();
}

void FiberScheduler::ForEach(std::size_t count, absl::FunctionRef<void(std::size_t)> work) {
  struct {
    absl::FunctionRef<void(std::size_t)> work;
    std::size_t left;
  } all{work, count};
  const auto one = [&all](std::size_t index) {
    all.work(index);
    --all.left;
  };
  for (std::size_t index = 1; index < count; ++index) Post([one, index] { one(index); }, {});
  if (count > 0) one(0);
  Until([&] { return all.left == 0; });
}

}  // namespace belay::simulation
