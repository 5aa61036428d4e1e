#include "agent/kube/events.h"

#include <spdlog/spdlog.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/base/time.h"

namespace belay::kube {
namespace {

constexpr std::size_t kMaxWaiting = 2048;
constexpr std::size_t kMaxMessageBytes = 1024;
constexpr int kBurst = 25;
constexpr std::chrono::milliseconds kInterval{50};
constexpr std::chrono::seconds kPauseWhileDown{2};
constexpr int kTriesWhileDown = 30;

}  // namespace

void EventRecorder::Record(EventSubject subject, std::string reason, const std::string& message,
                           EventType type) {
  const Entry entry{std::move(subject), std::move(reason), Truncate(message, kMaxMessageBytes), type};
  {
    const MutexLock lock(mutex_);
    if (repeats_.empty()) dropping_ = false;
    if (repeats_.size() < kMaxWaiting || repeats_.contains(entry)) {
      if (++repeats_[entry] == 1) tasks_.Post([this, entry] { PostInTurn(entry); });
      return;
    }
    if (std::exchange(dropping_, true)) return;
  }
  spdlog::warn("{} Kubernetes Events are waiting, so new ones are dropped; `belay events` has them all",
               kMaxWaiting);
}

void EventRecorder::PostInTurn(const Entry& entry) {
  const std::stop_token stop = tasks_.stop_token();
  turn_ = std::max(turn_ + kInterval, Clock::now() - kBurst * kInterval);
  if (!Pause(turn_ - Clock::now(), stop)) return;
  mutex_.lock();
  const std::int64_t repeats = repeats_.extract(entry).mapped();
  mutex_.unlock();
  const Client client = client_.WithStop(stop).WithTimeout(std::chrono::seconds(10));
  absl::Status status = PostSomewhere(client, entry, repeats);
  for (int tries = 1; absl::IsUnavailable(status) && tries < kTriesWhileDown && Pause(kPauseWhileDown, stop);
       ++tries)
    status = PostSomewhere(client, entry, repeats);
  if (!status.ok() && !stop.stop_requested())
    spdlog::warn("cannot post the {} Event: {}", entry.reason, Message(status));
}

absl::Status EventRecorder::PostSomewhere(const Client& client, Entry entry, std::int64_t repeats) const {
  const EventSubject& subject = entry.subject;
  if (!fallback_ || subject.ns.empty() || subject == *fallback_) return Post(client, entry, repeats);
  const absl::StatusOr<json> ns = client.GetMetadata({"", "v1", "namespaces", "", subject.ns});
  if (absl::IsUnavailable(ns.status())) return ns.status();
  if (ns.ok() && Text(*ns, "/metadata/deletionTimestamp").empty() &&
      (subject.namespace_uid.empty() || subject.namespace_uid == Text(*ns, "/metadata/uid"))) {
    absl::Status status = Post(client, entry, repeats);
    if (!absl::IsNotFound(status) && !absl::IsPermissionDenied(status)) return status;
  }
  entry.subject = *fallback_;
  return Post(client, entry, repeats);
}

absl::Status EventRecorder::Post(const Client& client, const Entry& entry, std::int64_t repeats) {
  const EventSubject& subject = entry.subject;
  json event = {{"apiVersion", "v1"},
                {"kind", "Event"},
                {"involvedObject",
                 {{"apiVersion", subject.api_version},
                  {"kind", subject.kind},
                  {"namespace", subject.ns},
                  {"name", subject.name},
                  {"uid", subject.uid}}},
                {"type", entry.type == EventType::kWarning ? "Warning" : "Normal"},
                {"reason", entry.reason},
                {"message", entry.message},
                {"source", {{"component", "belay"}}},
                {"reportingComponent", "belay"}};
  // A name that follows from the content finds the same Event after a restart, with nothing to remember.
  const std::string name = "belay." + Sha256Hex(DumpJson(event)).substr(0, 24);
  const Target target{"", "v1", "events", subject.ns.empty() ? "default" : subject.ns, name, ""};
  const std::string now = FormatTime(Now());
  const absl::StatusOr<json> earlier = client.Get(target);
  const json repeat = {{"count", Number(earlier.value_or(json()), "/count") + repeats},
                       {"lastTimestamp", now}};
  if (earlier.ok()) return client.MergePatch(target, repeat).status();
  if (!absl::IsNotFound(earlier.status())) return earlier.status();
  event.update(
      {{"metadata", {{"name", name}}}, {"count", repeats}, {"firstTimestamp", now}, {"lastTimestamp", now}});
  return client.Create(target, event).status();
}

}  // namespace belay::kube
