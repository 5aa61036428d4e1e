// Tells the world of the journal's events: one log line each, and a Kubernetes Event for those that an audit
// asks about. See docs/events.md. Thread-safe, and never waits for the API server.
#pragma once

#include "agent/kube/events.h"
#include "agent/model/event.h"
#include "agent/model/release.h"

namespace belay::runtime {

class EventReporter {
 public:
  // Only the agent posts Events and logs warnings. The command line has its own output.
  EventReporter(const kube::Client& client, bool in_agent);

  // The release's later Events go onto its newest record, or its engine's object.
  void Learn(const Release& release);
  void Forget(const ReleaseKey& key);

  // Takes the events of each commit of one release, in order. A refusal or a change to the trash has happened
  // whether or not it was `saved`, so it is reported at once, and not again when the commit is retried.
  void Report(const std::vector<Event>& events, bool saved);

 private:
  std::vector<Event> TakeUnreported(const std::vector<Event>& events, bool saved);
  kube::EventSubject SubjectFor(const Event& event) const;

  mutable Mutex mutex_;
  std::map<ReleaseKey, kube::EventSubject> subjects_ ABSL_GUARDED_BY(mutex_);
  std::map<ReleaseKey, std::vector<Event>> reported_unsaved_ ABSL_GUARDED_BY(mutex_);
  std::optional<kube::EventRecorder> recorder_;
};

}  // namespace belay::runtime
