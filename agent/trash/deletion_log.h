// Who deleted what of late, as the webhook saw it. It is in memory alone. Thread-safe.
#pragma once

#include <deque>

#include "agent/base/mutex.h"
#include "agent/model/containers.h"
#include "agent/model/object.h"

namespace belay::trash {

class DeletionLog {
 public:
  struct Entry {
    Sighting object;
    std::string who;
    std::set<ReleaseKey> permitted;  // The releases for which someone had permitted it.
  };

  void Add(Entry entry) {
    const MutexLock lock(mutex_);
    if (entries_.size() == kMaxEntries) entries_.pop_front();
    entries_.push_back(std::move(entry));
  }

  // The first deletion of the first of these UIDs that has one.
  std::optional<Entry> Find(const std::vector<std::string>& uids) const {
    const MutexLock lock(mutex_);
    for (const std::string& uid : uids) {
      if (const Entry* entry = FindIf(entries_, [&](const Entry& each) { return each.object.uid == uid; }))
        return *entry;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::size_t kMaxEntries = 1000;

  mutable Mutex mutex_;
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace belay::trash
