// Runs a handler for keys, one at a time, and once for a burst of Adds. Thread-safe.
#pragma once

#include "agent/base/scheduler.h"

namespace belay {

template <typename Key>
class WorkQueue {
 public:
  // Returns false to be called again, after a pause that doubles from 250 ms to about a minute.
  using Handler = std::function<bool(const Key&)>;

  explicit WorkQueue(Handler handler) : handler_(std::move(handler)) {}

  // An earlier time for the key wins.
  void Add(const Key& key = {}, Clock::duration delay = {}, int failures = 0) {
    const Clock::time_point when = Clock::now() + delay;
    const MutexLock lock(mutex_);
    if (due_.contains(key) && due_[key] <= when) return;
    due_[key] = when;
    tasks_.Post([this, key, when, failures] { Handle(key, when, failures); }, delay);
  }

 private:
  void Handle(const Key& key, Clock::time_point when, int failures) {
    {
      const MutexLock lock(mutex_);
      if (!due_.contains(key) || due_[key] != when) return;
      due_.erase(key);
    }
    if (!handler_(key)) Add(key, std::chrono::milliseconds(250 << std::min(failures, 8)), failures + 1);
  }

  const Handler handler_;
  Mutex mutex_;
  std::map<Key, Clock::time_point> due_ ABSL_GUARDED_BY(mutex_);
  TaskGroup tasks_{1};
};

}  // namespace belay
