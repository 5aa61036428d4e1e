// A resource that only one user at a time can do I/O with, such as a database connection. Thread-safe.
#pragma once

#include "agent/base/scheduler.h"

namespace belay {

template <typename T>
class Turns {
 public:
  explicit Turns(std::unique_ptr<T> resource = std::make_unique<T>()) : resource_(std::move(resource)) {}

  // Waits for the resource, which comes back when the result is destroyed. Null only if `stop` ended the
  // wait.
  std::shared_ptr<T> Take(const std::stop_token& stop = {}) {
    const MutexLock lock(mutex_);
    const auto free = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return resource_ != nullptr; };
    if (!returned_.Wait(mutex_, free, Clock::time_point::max(), stop)) return nullptr;
    return {resource_.release(), [this](T* resource) { Return(resource); }};
  }

 private:
  void Return(T* resource) {
    const MutexLock lock(mutex_);
    resource_.reset(resource);
    returned_.NotifyAll();
  }

  Mutex mutex_;
  Condition returned_;
  std::unique_ptr<T> resource_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace belay
