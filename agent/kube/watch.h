// Follows changes to a collection or an object.
#pragma once

#include <absl/status/status.h>

#include <stop_token>

#include "agent/base/json.h"
#include "agent/kube/client.h"
#include "agent/kube/list.h"

namespace belay::kube {

enum class Change { kAdded, kModified, kDeleted };

// Each is optional. They run one at a time on the scheduler, may block, and must not destroy their watcher.
struct WatchHandlers {
  // Every item: at the start, and again whenever the server has lost our place. What is absent is gone.
  std::function<void(std::vector<json>)> on_list;
  std::function<void(Change, json)> on_event;
  // The watcher tries again by itself: after pauses that grow to 10 seconds, or once a missing CRD appears.
  std::function<void(const absl::Status&)> on_error;
  // The first sign that the watch works again after on_error.
  std::function<void()> on_recovered;
};

// For a target with a name. `see` gets the object, or null while it does not exist.
WatchHandlers OnObject(const std::function<void(const json*)>& see);

class ListWatch;

class Watcher {
 public:
  // A target with a name watches that object alone.
  Watcher(const Client& client, Target target, ListOptions options, WatchHandlers handlers);
  // Interrupts the request and waits for a running handler.
  ~Watcher();

 private:
  void Begin();
  void End(const absl::Status& status);

  const std::shared_ptr<TaskGroup> tasks_ = std::make_shared<TaskGroup>(1);
  const std::unique_ptr<ListWatch> watch_;
  int round_ = 0;
  std::unique_ptr<Watcher> definition_;  // Of the CRD, while it is missing.
};

// Blocks until `done` accepts the named object, which is null while it doesn't exist. It outlasts an
// unavailable server, and otherwise returns DeadlineExceeded, Cancelled or the server's refusal.
// `done` sees the present state once even if the deadline has passed.
absl::Status WaitFor(const Client& client, const Target& target,
                     std::chrono::steady_clock::time_point deadline, const std::stop_token& stop,
                     const std::function<bool(const json*)>& done);

}  // namespace belay::kube
