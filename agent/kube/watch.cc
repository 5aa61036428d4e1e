#include "agent/kube/watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <string>
#include <utility>

#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/kube/transport.h"

namespace belay::kube {
namespace {

using nlohmann::json;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr std::size_t kMaxEventBytes = std::size_t{16} << 20;
constexpr milliseconds kFirstPause{100};
constexpr milliseconds kLongestPause = seconds(10);
// The server ends each watch after this long at most. One that outlives it by the margin is a dead
// connection.
constexpr milliseconds kWatchLength = seconds(480);
constexpr milliseconds kWatchMargin = seconds(15);

// Between half of `length` and all of it, so that watchers don't return in step.
milliseconds Jittered(milliseconds length) {
  std::random_device random;
  return milliseconds(std::uniform_int_distribution(length.count() / 2, length.count())(random));
}

// Lists, then watches, on the calling thread until it is stopped or the deadline passes.
class ListWatch {
 public:
  ListWatch(const Client& client, Target target, ListOptions options, WatchHandlers handlers,
            const std::stop_token& stop, Clock::time_point deadline)
      : client_(client.WithStop(stop)),
        target_(std::move(target)),
        options_(std::move(options)),
        handlers_(std::move(handlers)),
        stop_(stop),
        deadline_(deadline) {}

  void Run() {
    milliseconds pause{0};
    do {
      const Clock::time_point start = Clock::now();
      absl::Status status = resource_version_.empty() ? Relist() : absl::OkStatus();
      if (status.ok() && !Over()) status = Watch();
      if (stop_.stop_requested()) return;
      if (!status.ok() && !absl::IsOutOfRange(status)) {
        failing_ = true;
        if (handlers_.on_error) handlers_.on_error(status);
      }
      if (absl::IsNotFound(status) && deadline_ == Clock::time_point::max()) AwaitDefinition();
      const bool lasted = Clock::now() - start > kLongestPause;
      pause = lasted ? kFirstPause : std::clamp(pause * 2, kFirstPause, kLongestPause);
    } while (Pause(std::min(Jittered(pause), Left()), stop_) && !Over());
  }

 private:
  milliseconds Left() const {
    const Clock::time_point now = Clock::now();
    return deadline_ <= now ? milliseconds(0) : std::chrono::ceil<milliseconds>(deadline_ - now);
  }
  bool Over() const { return stop_.stop_requested() || Left().count() == 0; }

  // Spares polling for a kind that is not installed. Returns at once if CRDs may not be watched.
  void AwaitDefinition() const {
    if (target_.group.find('.') == std::string::npos) return;
    const Target definitions{"apiextensions.k8s.io", "v1", "customresourcedefinitions"};
    WaitFor(client_, definitions.Named(target_.plural + "." + target_.group), Clock::now() + kWatchLength,
            stop_, [](const json* definition) { return definition != nullptr; })
        .IgnoreError();
  }

  absl::Status Relist() {
    const milliseconds patience = std::clamp<milliseconds>(Left(), seconds(5), seconds(60));
    BELAY_ASSIGN_OR_RETURN(Snapshot snapshot, ReadSnapshot(client_.WithTimeout(patience), target_, options_));
    resource_version_ = snapshot.resource_version;
    if (handlers_.on_list) handlers_.on_list(std::move(snapshot.items));
    return absl::OkStatus();
  }

  absl::Status Watch() {
    BELAY_ASSIGN_OR_RETURN(Request request, CollectionRequest(target_, options_, true));
    const seconds length = std::chrono::ceil<seconds>(Jittered(kWatchLength));
    request.query.emplace_back("resourceVersion", resource_version_);
    request.query.emplace_back("allowWatchBookmarks", "true");
    request.query.emplace_back("timeoutSeconds", std::to_string(length.count()));
    std::string line;
    request.on_data = [&](std::string_view bytes) { return Consume(line, bytes); };
    absl::Status status = client_.WithTimeout(std::min(length + kWatchMargin, Left())).Send(request).status();
    // libcurl's timer can run out a moment before ours. Neither is the server's fault.
    if (absl::IsUnavailable(status) && Left() < kFirstPause) return absl::OkStatus();
    // Only an outage leaves our place in the stream worth keeping.
    if (!status.ok() && !absl::IsUnavailable(status)) resource_version_.clear();
    return status;
  }

  absl::Status Consume(std::string& line, std::string_view bytes) {
    if (std::exchange(failing_, false) && handlers_.on_recovered) handlers_.on_recovered();
    while (!bytes.empty() && !stop_.stop_requested()) {
      const std::size_t end = bytes.find('\n');
      line += bytes.substr(0, end);
      if (line.size() > kMaxEventBytes) {
        return absl::ResourceExhaustedError(
            fmt::format("a watch event is longer than the limit of {} MiB", kMaxEventBytes >> 20));
      }
      if (end == std::string_view::npos) break;
      bytes.remove_prefix(end + 1);
      if (!line.empty()) {
        BELAY_RETURN_IF_ERROR(Dispatch(std::exchange(line, {})));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Dispatch(const std::string& line) {
    json event = ParseJson(line).value_or(json());
    const std::string type = Text(event, "/type");
    if (type == "ERROR") {
      resource_version_.clear();
      return ErrorFrom(static_cast<int>(Number(event, "/object/code", 500)), DumpJson(At(event, "/object")));
    }
    resource_version_ = Text(event, "/object/metadata/resourceVersion");
    if (resource_version_.empty())
      return absl::UnavailableError("the API server sent a malformed watch event");
    for (const auto& [name, change] :
         {std::pair{"ADDED", Change::kAdded}, std::pair{"MODIFIED", Change::kModified},
          std::pair{"DELETED", Change::kDeleted}}) {
      if (type == name && handlers_.on_event) handlers_.on_event(change, std::move(event["object"]));
    }
    return absl::OkStatus();
  }

  const Client client_;
  const Target target_;
  const ListOptions options_;
  const WatchHandlers handlers_;
  const std::stop_token stop_;
  const Clock::time_point deadline_;
  std::string resource_version_;  // Empty when the next step is a list.
  bool failing_ = false;
};

}  // namespace

Watcher::Watcher(Client client, Target target, ListOptions options, WatchHandlers handlers)
    : thread_([client = std::move(client), target = std::move(target), options = std::move(options),
               handlers = std::move(handlers)](const std::stop_token& stop) {
        ListWatch(client, target, options, handlers, stop, Clock::time_point::max()).Run();
      }) {}

absl::Status WaitFor(const Client& client, const Target& target, Clock::time_point deadline,
                     const std::stop_token& stop, const std::function<bool(const json*)>& done) {
  if (target.name.empty())
    return absl::InvalidArgumentError("a wait for one of " + target.plural + " has no name");
  std::stop_source finished;
  const std::stop_callback forward(stop, [&] { finished.request_stop(); });
  std::optional<absl::Status> outcome;
  absl::Status outage;
  const auto finish = [&](const absl::Status& status) {
    outcome = status;
    finished.request_stop();
  };
  const auto see = [&](const json* object) {
    if (done(object)) finish(absl::OkStatus());
  };
  WatchHandlers handlers{
      .on_list = [&](const std::vector<json>& items) { see(items.empty() ? nullptr : &items.front()); },
      .on_event = [&](Change change,
                      const json& object) { see(change == Change::kDeleted ? nullptr : &object); },
      .on_error =
          [&](const absl::Status& error) {
            if (absl::IsNotFound(error)) {
              see(nullptr);  // The kind is gone, and the object with it.
            } else if (absl::IsUnavailable(error)) {
              outage = error;
            } else {
              finish(error);
            }
          },
      .on_recovered = [&] { outage = absl::OkStatus(); }};
  ListWatch(client, target, {}, std::move(handlers), finished.get_token(), deadline).Run();
  if (outcome) return *outcome;
  const std::string subject = target.plural + "/" + target.name;
  if (stop.stop_requested()) return absl::CancelledError("stopped waiting for " + subject);
  return absl::DeadlineExceededError(
      fmt::format("timed out waiting for {}{}", subject, outage.ok() ? "" : ": " + Message(outage)));
}

}  // namespace belay::kube
