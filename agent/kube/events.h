// Posts Kubernetes Events of the type Warning, without making the caller wait.
#pragma once

#include <compare>

#include "agent/kube/client.h"

namespace belay::kube {

struct EventSubject {
  std::string api_version;
  std::string kind;
  std::string ns;  // Events about a cluster-scoped object go to "default".
  std::string name;
  std::string uid;  // `kubectl describe` shows only Events that have it.

  auto operator<=>(const EventSubject&) const = default;
};

// Thread-safe and best effort. Repeats raise the count of one Event object. It posts a burst of 25, then 5 a
// second; beyond 256 different Events in waiting, it drops new ones. The destructor drops what still waits.
class EventRecorder {
 public:
  explicit EventRecorder(Client client) : client_(std::move(client)) {}

  // Messages are cut to 1,024 bytes.
  void Record(EventSubject subject, std::string reason, const std::string& message);

 private:
  struct Entry {
    EventSubject subject;
    std::string reason;
    std::string message;

    auto operator<=>(const Entry&) const = default;
  };

  void PostInTurn(const Entry& entry);
  static absl::Status Post(const Client& client, const Entry& entry, std::int64_t repeats);

  const Client client_;
  Mutex mutex_;
  std::map<Entry, std::int64_t> repeats_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point turn_ = Clock::time_point::min();
  TaskGroup tasks_{1};
};

}  // namespace belay::kube
