// A lock that Clang's -Wthread-safety checks. None is held across I/O.
#pragma once

#include <absl/base/thread_annotations.h>

#include <mutex>

#include "agent/model/common.h"

namespace belay {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) { mutex_.lock(); }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// A value that threads read and replace whole.
template <typename T>
class Guarded {
 public:
  explicit Guarded(T value = {}) : value_(std::move(value)) {}

  T Get() const {
    const MutexLock lock(mutex_);
    return value_;
  }
  void Set(T value) {
    const MutexLock lock(mutex_);
    std::swap(value_, value);  // The old one is destroyed with no lock held.
  }

 private:
  mutable Mutex mutex_;
  T value_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace belay
