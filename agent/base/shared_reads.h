#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "agent/base/scheduler.h"

namespace belay {

// Callers who ask for a key during one read of it share the next, so each gets a value that was read after it
// asked. Thread-safe.
template <typename Key, typename Value>
class SharedReads {
 public:
  // Only one of those who share calls its `read`, which must not throw.
  Value Get(const Key& key, absl::FunctionRef<Value()> read) {
    std::shared_ptr<std::optional<Value>> shared;
    {
      const MutexLock lock(mutex_);
      shared = next_.try_emplace(key, std::make_shared<std::optional<Value>>()).first->second;
      ended_.Wait(mutex_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
        return shared->has_value() || !reading_.contains(key);
      });
      if (const std::optional<Value>& value = *shared) return *value;
      next_.erase(key);
      reading_.insert(key);
    }
    Value value = read();
    const MutexLock lock(mutex_);
    *shared = value;
    reading_.erase(key);
    ended_.NotifyAll();
    return value;
  }

 private:
  Mutex mutex_;
  Condition ended_;
  std::set<Key> reading_ ABSL_GUARDED_BY(mutex_);
  std::map<Key, std::shared_ptr<std::optional<Value>>> next_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace belay
