// Posts Kubernetes Events without making the caller wait.
#pragma once

#include <compare>

#include "agent/kube/client.h"

namespace belay::kube {

struct EventSubject {
  std::string api_version;
  std::string kind;
  std::string ns;  // Events about a cluster-scoped object go to "default".
  std::string name;
  std::string uid;            // `kubectl describe` shows only Events that have it.
  std::string namespace_uid;  // When set, a later namespace of the same name does not get the Event.

  auto operator<=>(const EventSubject&) const = default;
};

enum class EventType : bool { kNormal, kWarning };

// Thread-safe and best effort. Repeats raise the count of one Event object. It posts a burst of 25, then 20 a
// second, and waits for an API server that is down. Beyond 2,048 different Events in waiting, it drops new
// ones with a warning. The destructor drops what still waits.
class EventRecorder {
 public:
  // `fallback` gets the Events whose own namespace has gone, is going, or refuses them.
  explicit EventRecorder(Client client, std::optional<EventSubject> fallback = std::nullopt)
      : client_(std::move(client)), fallback_(std::move(fallback)) {}

  // Messages are cut to 1,024 bytes.
  void Record(EventSubject subject, std::string reason, const std::string& message,
              EventType type = EventType::kWarning);

 private:
  struct Entry {
    EventSubject subject;
    std::string reason;
    std::string message;
    EventType type;

    auto operator<=>(const Entry&) const = default;
  };

  void PostInTurn(const Entry& entry);
  absl::Status PostSomewhere(const Client& client, Entry entry, std::int64_t repeats) const;
  static absl::Status Post(const Client& client, const Entry& entry, std::int64_t repeats);

  const Client client_;
  const std::optional<EventSubject> fallback_;
  Mutex mutex_;
  bool dropping_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<Entry, std::int64_t> repeats_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point turn_ = Clock::time_point::min();
  TaskGroup tasks_{1};
};

}  // namespace belay::kube
