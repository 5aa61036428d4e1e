// The releases that a restore is at work on. Their copies and trashed volumes are left to it. Thread-safe.
#pragma once

#include "agent/base/mutex.h"
#include "agent/model/object.h"

namespace belay::trash {

class RunningRestores {
 public:
  void Add(const ReleaseKey& key) {
    const MutexLock lock(mutex_);
    keys_.insert(key);
  }
  void Remove(const ReleaseKey& key) {
    const MutexLock lock(mutex_);
    keys_.erase(keys_.find(key));
  }
  bool Has(const ReleaseKey& key) const {
    const MutexLock lock(mutex_);
    return keys_.contains(key);
  }

 private:
  mutable Mutex mutex_;
  std::multiset<ReleaseKey> keys_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace belay::trash
