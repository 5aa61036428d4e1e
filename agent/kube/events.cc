#include "agent/kube/events.h"

#include <spdlog/spdlog.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/base/time.h"

namespace belay::kube {
namespace {

constexpr std::size_t kMaxWaiting = 256;
constexpr std::size_t kMaxMessageBytes = 1024;
constexpr int kBurst = 25;
constexpr std::chrono::milliseconds kInterval{200};

}  // namespace

void EventRecorder::Record(EventSubject subject, std::string reason, const std::string& message) {
  const Entry entry{std::move(subject), std::move(reason), Truncate(message, kMaxMessageBytes)};
  const MutexLock lock(mutex_);
  if (repeats_.size() >= kMaxWaiting && !repeats_.contains(entry)) return;
  if (++repeats_[entry] == 1) tasks_.Post([this, entry] { PostInTurn(entry); });
}

void EventRecorder::PostInTurn(const Entry& entry) {
  const std::stop_token stop = tasks_.stop_token();
  turn_ = std::max(turn_ + kInterval, Clock::now() - kBurst * kInterval);
  if (!Pause(turn_ - Clock::now(), stop)) return;
  mutex_.lock();
  const std::int64_t repeats = repeats_.extract(entry).mapped();
  mutex_.unlock();
  const absl::Status status =
      Post(client_.WithStop(stop).WithTimeout(std::chrono::seconds(10)), entry, repeats);
  if (!status.ok() && !stop.stop_requested())
    spdlog::warn("cannot post the {} Event: {}", entry.reason, Message(status));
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
                {"type", "Warning"},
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
