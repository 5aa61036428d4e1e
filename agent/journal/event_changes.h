// Tells followers which releases have new events. It keeps nothing for a follower, so none can hold it up or
// make it grow. Thread-safe.
#pragma once

#include "agent/base/scheduler.h"
#include "agent/model/object.h"

namespace belay::journal {

class EventChanges {
 public:
  void Note(const ReleaseKey& key) {
    const MutexLock lock(mutex_);
    versions_[key] = ++version_;
    changed_.NotifyAll();
  }

  void Forget(const ReleaseKey& key) {
    const MutexLock lock(mutex_);
    versions_.erase(key);
  }

  std::uint64_t version() const {
    const MutexLock lock(mutex_);
    return version_;
  }

  // The releases noted since `version`, which it brings up to date. Waits for one until the deadline.
  std::vector<ReleaseKey> Await(std::uint64_t& version, Clock::time_point deadline) {
    const MutexLock lock(mutex_);
    const auto moved_on = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return version_ != version; };
    std::vector<ReleaseKey> keys;
    if (!changed_.Wait(mutex_, moved_on, deadline)) return keys;
    for (const auto& [key, noted] : versions_) {
      if (noted > version) keys.push_back(key);
    }
    version = version_;
    return keys;
  }

 private:
  mutable Mutex mutex_;
  Condition changed_;
  std::uint64_t version_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<ReleaseKey, std::uint64_t> versions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace belay::journal
