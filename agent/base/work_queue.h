// Runs a handler for keys on a few threads: never for one key twice at once, and once for a burst of Adds.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

namespace belay {

template <typename Key>
class WorkQueue {
 public:
  using Clock = std::chrono::steady_clock;
  // Returns false to be called again, after a pause that doubles from 250 ms to about a minute.
  using Handler = std::function<bool(const Key&)>;

  WorkQueue(int threads, Handler handler) : handler_(std::move(handler)) {
    for (int i = 0; i < threads; ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }

  // An earlier time for the key wins.
  void Add(const Key& key, Clock::duration delay = {}) {
    const std::scoped_lock lock(mutex_);
    Schedule(key, Clock::now() + delay);
  }

 private:
  void Schedule(const Key& key, Clock::time_point when) {
    const auto [entry, added] = due_.emplace(key, when);
    if (!added && entry->second <= when) return;
    order_.erase({entry->second, key});
    entry->second = when;
    order_.emplace(when, key);
    ++changes_;
    changed_.notify_all();
  }

  void Work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      const auto next =
          std::ranges::find_if(order_, [&](const auto& e) { return !running_.contains(e.second); });
      const auto changed = [this, seen = changes_] { return changes_ != seen; };
      if (next == order_.end()) {
        changed_.wait(lock, stop, changed);
      } else if (const Clock::time_point when = next->first; when > Clock::now()) {
        changed_.wait_until(lock, stop, when, changed);
      } else {
        Handle(order_.extract(next).value().second, lock);
      }
    }
  }

  void Handle(const Key& key, std::unique_lock<std::mutex>& lock) {
    due_.erase(key);
    running_.insert(key);
    lock.unlock();
    const bool done = handler_(key);
    lock.lock();
    running_.erase(key);
    if (done) {
      failures_.erase(key);
    } else {
      Schedule(key, Clock::now() + std::chrono::milliseconds(250 << std::min(failures_[key]++, 8)));
    }
  }

  const Handler handler_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  unsigned changes_ = 0;
  std::map<Key, Clock::time_point> due_;
  std::set<std::pair<Clock::time_point, Key>> order_;
  std::set<Key> running_;
  std::map<Key, int> failures_;
  std::vector<std::jthread> threads_;
};

}  // namespace belay
