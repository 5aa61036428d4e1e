#include "agent/base/budget.h"

#include <malloc.h>

namespace belay {

Budget::Share Budget::Take(std::size_t bytes, Clock::duration patience, absl::FunctionRef<bool()> abandoned) {
  constexpr std::chrono::milliseconds kLookUpEvery{200};
  bytes = std::min(bytes, capacity_);
  const auto fits = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return taken_ + bytes <= capacity_; };
  Scheduler& scheduler = Scheduler::Current();
  const Clock::time_point deadline = scheduler.SteadyTime() + patience;
  do {
    const MutexLock lock(mutex_);
    if (fits() || freed_.Wait(mutex_, fits, std::min(deadline, scheduler.SteadyTime() + kLookUpEvery))) {
      taken_ += bytes;
      return {this, [bytes](Budget* budget) { budget->GiveBack(bytes); }};
    }
  } while (scheduler.SteadyTime() < deadline && !abandoned());
  return nullptr;
}

void Budget::GiveBack(std::size_t bytes) {
  // The next taker's large buffers are mapped anew, and would come on top of what the heap has kept.
  constexpr std::size_t kWorthTrimming = std::size_t{4} << 20;
  if (bytes >= kWorthTrimming) malloc_trim(0);
  const MutexLock lock(mutex_);
  taken_ -= bytes;
  freed_.NotifyAll();
}

}  // namespace belay
