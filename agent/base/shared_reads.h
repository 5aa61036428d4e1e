// Lets callers that want a fresh read at about the same time share one. Thread-safe.
#pragma once

#include <absl/cleanup/cleanup.h>
#include <absl/status/status.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace belay {

template <typename Key>
class SharedReads {
 public:
  // The result of a read for `key` that began after this call did: `read`, or another caller's.
  absl::Status Run(const Key& key, const std::function<absl::Status()>& read) {
    std::unique_lock lock(mutex_);
    std::shared_ptr<Round>& next = lines_[key].next;
    if (!next) next = std::make_shared<Round>();
    const std::shared_ptr<Round> round = next;
    ended_.wait(lock, [&] { return round->done || !lines_.at(key).running; });
    if (round->done) return round->status;

    lines_[key] = {.running = true};
    lock.unlock();
    const absl::Cleanup finish = [&] {
      lock.lock();
      round->done = true;
      lines_[key].running = false;
      if (!lines_[key].next) lines_.erase(key);
      ended_.notify_all();
    };
    return round->status = read();
  }

 private:
  struct Round {
    absl::Status status = absl::InternalError("the read threw");
    bool done = false;
  };
  struct Line {
    bool running = false;
    std::shared_ptr<Round> next;  // For those who came after the running read began.
  };

  std::mutex mutex_;
  std::condition_variable ended_;
  std::map<Key, Line> lines_;
};

}  // namespace belay
