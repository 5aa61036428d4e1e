#include "agent/runtime/event_reporter.h"

#include "agent/helm/record.h"
#include "agent/model/containers.h"
#include "agent/model/policy.h"
#include "agent/telemetry/logging.h"

namespace belay::runtime {
namespace {

struct Publicity {
  telemetry::LogLevel level = telemetry::LogLevel::kDebug;
  const char* reason = nullptr;  // Of its Kubernetes Event, if it has one.
};

Publicity PublicityOf(const Event& event) {
  using enum telemetry::LogLevel;
  const std::string& kind = event.kind;
  if (kind == event_kind::kRefusal)
    return {kWarn, event.what.starts_with(event_text::kAudited) ? "RemovalAudited" : "RemovalRefused"};
  if (kind == event_kind::kPermit) return {kInfo, "Permit"};
  if (kind == event_kind::kRemoval) return {kInfo, "Removal"};
  if (kind == event_kind::kRepair) return {kInfo, "Repair"};
  if (kind == event_kind::kRestore) return {kInfo, "Restore"};
  if (kind == event_kind::kOperation) return {kInfo, "Operation"};
  if (kind == event_kind::kTrash) {
    return {event.why == event_text::kUnpermitted ? kWarn : kInfo,
            event.why == event_text::kExpired ? "TrashExpired" : "Trash"};
  }
  if (kind == event_kind::kRecordCorrupt) return {kWarn};
  return {kind == event_kind::kLevel ? kInfo : kDebug};
}

// The actor comes before the reason, which can be long enough to be cut.
std::string SentenceOf(const Event& event, const std::string& why) {
  const bool refusal = event.kind == event_kind::kRefusal;
  const std::string actor =
      event.who.empty()
          ? ""
          : fmt::format(" ({}by {})", refusal && event.who != "belay" ? "asked " : "", event.who);
  return fmt::format("{}: {}{}{}{}{}", event.release, refusal ? "belay " : "", event.what, actor,
                     why.empty() ? "" : ": ", why);
}

kube::EventSubject SubjectInCluster(const Release& release) {
  if (const auto& tracking = release.tracking) {
    const ObjectRef& ref = tracking->source.ref;
    return {ref.group + "/" + tracking->source.version, ref.kind, ref.ns, ref.name, tracking->install};
  }
  const Revision* newest = release.NewestKnown();
  if (newest == nullptr) return {"v1", "Secret", release.key.ns, helm::RecordName(release.key.name, 1)};
  return {"v1",
          "Secret",
          release.key.ns,
          helm::RecordName(release.key.name, newest->record.revision),
          newest->record.uid,
          newest->namespace_uid};
}

kube::EventSubject AgentAsSubject() {
  return {"coordination.k8s.io/v1", "Lease", kSystemNamespace, kLeaseName};
}

// The namespace is still there when this is journaled, and would take the Event along.
bool DeletesOwnNamespace(const Event& event) {
  return event.kind == event_kind::kRemoval &&
         (event.why == ToString(Authority{Authority::Kind::kNamespaceDeleted}) ||
          event.what == "delete " + ToString(ObjectRef{"", "Namespace", "", event.release.ns}));
}

}  // namespace

EventReporter::EventReporter(const kube::Client& client, bool in_agent) {
  if (in_agent) recorder_.emplace(client, AgentAsSubject());
}

void EventReporter::Learn(const Release& release) {
  if (!recorder_) return;
  kube::EventSubject subject = SubjectInCluster(release);
  const MutexLock lock(mutex_);
  subjects_[release.key] = std::move(subject);
}

void EventReporter::Forget(const ReleaseKey& key) {
  const MutexLock lock(mutex_);
  subjects_.erase(key);
  reported_unsaved_.erase(key);
}

void EventReporter::Report(const std::vector<Event>& events, bool saved) {
  using enum telemetry::LogLevel;
  for (const Event& event : TakeUnreported(events, saved)) {
    const auto [level, reason] = PublicityOf(event);
    // A hook's log is its Pod's to show.
    const std::string why = event.kind == event_kind::kHookLog ? "" : event.why;
    const std::string sentence = SentenceOf(event, why);
    telemetry::Log(recorder_ || reason == nullptr ? level : kInfo, sentence,
                   {{"namespace", event.release.ns},
                    {"name", event.release.name},
                    {"kind", event.kind},
                    {"who", event.who},
                    {"what", event.what},
                    {"why", why}});
    if (!recorder_ || reason == nullptr) continue;
    recorder_->Record(SubjectFor(event), reason, sentence,
                      level == kWarn ? kube::EventType::kWarning : kube::EventType::kNormal);
  }
}

std::vector<Event> EventReporter::TakeUnreported(const std::vector<Event>& events, bool saved) {
  if (events.empty()) return {};
  std::vector<Event> due = Filtered(events, [&](const Event& event) {
    return saved || event.kind == event_kind::kRefusal || event.kind == event_kind::kTrash;
  });
  const ReleaseKey& key = events.front().release;
  const MutexLock lock(mutex_);
  const std::vector<Event> reported = std::exchange(reported_unsaved_[key], due);
  if (saved) reported_unsaved_.erase(key);
  for (const Event& event : reported) {
    if (const auto same = std::ranges::find(due, event); same != due.end()) due.erase(same);
  }
  return due;
}

kube::EventSubject EventReporter::SubjectFor(const Event& event) const {
  if (DeletesOwnNamespace(event)) return AgentAsSubject();
  const MutexLock lock(mutex_);
  const kube::EventSubject* known = FindOrNull(subjects_, event.release);
  return known != nullptr ? *known : SubjectInCluster({.key = event.release});
}

}  // namespace belay::runtime
