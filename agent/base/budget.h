// An amount of memory that work in flight shares, so that many calls at once wait instead of adding up.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>

#include "agent/base/scheduler.h"

namespace belay {

// Thread-safe. It must outlive its shares.
class Budget {
 public:
  // Given back when its last copy goes.
  using Share = std::shared_ptr<const void>;

  explicit Budget(std::size_t capacity) : capacity_(capacity) {}

  // Waits until `bytes` are free, or everything if that is less. Null when `patience` ran out or `abandoned`
  // said so first.
  Share Take(std::size_t bytes, Clock::duration patience, absl::FunctionRef<bool()> abandoned);
  Share Take(std::size_t bytes, Clock::duration patience) {
    return Take(bytes, patience, [] { return false; });
  }

 private:
  void GiveBack(std::size_t bytes);

  const std::size_t capacity_;
  Mutex mutex_;
  Condition freed_;
  std::size_t taken_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace belay
