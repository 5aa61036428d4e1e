#include "agent/kube/watch.h"

#include "agent/base/status.h"
#include "agent/kube/transport.h"

namespace belay::kube {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr std::size_t kMaxEventBytes = std::size_t{16} << 20;
constexpr milliseconds kFirstPause{100};
constexpr milliseconds kLongestPause = seconds(10);
// The server ends each watch after this long at most. One that outlives it by the margin is a dead
// connection.
constexpr milliseconds kWatchLength = seconds(480);
constexpr milliseconds kWatchMargin = seconds(15);

}  // namespace

// Rounds of a list, when one is needed, and a watch. Whoever drives it sends the watch, and pauses.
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

  // With the timeout for the latest request that Begin gave.
  const Client& client() const { return client_; }
  const Target& target() const { return target_; }
  bool Over() const { return stop_.stop_requested() || Left().count() == 0; }

  absl::StatusOr<Request> Begin() {
    start_ = Clock::now();
    if (resource_version_.empty()) {
      const milliseconds patience = std::clamp<milliseconds>(Left(), seconds(5), seconds(60));
      BELAY_ASSIGN_OR_RETURN(std::vector<json> items,
                             ListAll(client_.WithTimeout(patience), target_, options_, &resource_version_));
      options_.from_cache = false;
      if (handlers_.on_list) handlers_.on_list(std::move(items));
    }
    BELAY_ASSIGN_OR_RETURN(Request request, CollectionRequest(target_, options_, true));
    const seconds length = std::chrono::ceil<seconds>(Spread(kWatchLength));
    request.query.emplace_back("resourceVersion", resource_version_);
    request.query.emplace_back("allowWatchBookmarks", "true");
    request.query.emplace_back("timeoutSeconds", std::to_string(length.count()));
    request.on_data = [this](std::string_view bytes) { return Consume(bytes); };
    client_ = client_.WithTimeout(std::min(length + kWatchMargin, Left()));
    return request;
  }

  // Takes the outcome of the round, and returns the pause before the next.
  milliseconds End(const absl::Status& status) {
    std::string().swap(line_);
    // Only an outage leaves our place in the stream worth keeping.
    if (!status.ok() && !absl::IsUnavailable(status)) resource_version_.clear();
    if (!status.ok() && !absl::IsOutOfRange(status) && !stop_.stop_requested()) {
      failing_ = true;
      if (handlers_.on_error) handlers_.on_error(status);
    }
    const bool lasted = Clock::now() - start_ > kLongestPause;
    pause_ = lasted ? kFirstPause : std::clamp(pause_ * 2, kFirstPause, kLongestPause);
    return std::min(Spread(pause_), Left());
  }

  // Blocks until it is stopped or the deadline passes.
  void Run() {
    absl::Status status;
    do {
      const absl::StatusOr<Request> watch = Begin();
      status = watch.ok() && !Over() ? client_.Send(*watch).status() : watch.status();
      // libcurl's timer can run out a moment before ours. Neither is the server's fault.
      if (watch.ok() && absl::IsUnavailable(status) && Left() < kFirstPause) status = absl::OkStatus();
    } while (Pause(End(status), stop_) && !Over());
  }

 private:
  milliseconds Left() const {
    const Clock::time_point now = Clock::now();
    return deadline_ <= now ? milliseconds(0) : std::chrono::ceil<milliseconds>(deadline_ - now);
  }

  // Between half of `length` and all of it, so that watchers don't return in step. Not random, so that a
  // simulated run can be repeated.
  milliseconds Spread(milliseconds length) const {
    const std::size_t mixed = std::hash<std::string>()(fmt::format(
        "{} {} {} {}", target_.plural, target_.ns, target_.name, start_.time_since_epoch().count()));
    return length - milliseconds(mixed % static_cast<std::size_t>(length.count() / 2));
  }

  absl::Status Consume(std::string_view bytes) {
    if (std::exchange(failing_, false) && handlers_.on_recovered) handlers_.on_recovered();
    while (!bytes.empty() && !stop_.stop_requested()) {
      const std::size_t end = bytes.find('\n');
      line_ += bytes.substr(0, end);
      if (line_.size() > kMaxEventBytes)
        return ResourceExhausted("a watch event is longer than the limit of {} MiB", kMaxEventBytes >> 20);
      if (end == std::string_view::npos) break;
      bytes.remove_prefix(end + 1);
      if (!line_.empty()) BELAY_RETURN_IF_ERROR(Dispatch(std::exchange(line_, {})));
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
    if (resource_version_.empty()) return Unavailable("the API server sent a malformed watch event");
    static const std::map<std::string, Change> kChanges = {
        {"ADDED", Change::kAdded}, {"MODIFIED", Change::kModified}, {"DELETED", Change::kDeleted}};
    if (kChanges.contains(type) && handlers_.on_event)
      handlers_.on_event(kChanges.at(type), std::move(event["object"]));
    return absl::OkStatus();
  }

  Client client_;
  const Target target_;
  ListOptions options_;
  const WatchHandlers handlers_;
  const std::stop_token stop_;
  const Clock::time_point deadline_;
  std::string resource_version_;  // Empty when the next step is a list.
  std::string line_;
  Clock::time_point start_;
  milliseconds pause_{0};
  bool failing_ = false;
};

WatchHandlers OnObject(const std::function<void(const json*)>& see) {
  return {[see](const std::vector<json>& items) { see(items.empty() ? nullptr : items.data()); },
          [see](Change change, const json& object) { see(change == Change::kDeleted ? nullptr : &object); }};
}

Watcher::Watcher(const Client& client, Target target, ListOptions options, WatchHandlers handlers)
    : watch_(std::make_unique<ListWatch>(client, std::move(target), std::move(options), std::move(handlers),
                                         tasks_->stop_token(), Clock::time_point::max())) {
  tasks_->Post([this] { Begin(); });
}

Watcher::~Watcher() { tasks_->Stop(); }

void Watcher::Begin() {
  const absl::StatusOr<Request> request = watch_->Begin();
  if (!request.ok()) return End(request.status());
  watch_->client().Stream(*request, tasks_, [this](const absl::Status& status) { End(status); });
}

void Watcher::End(const absl::Status& status) {
  const auto resume = [this, round = round_, pause = watch_->End(status)] {
    if (round != round_) return;
    ++round_;
    definition_.reset();
    tasks_->Post([this] { Begin(); }, pause);
  };
  const Target definitions{"apiextensions.k8s.io", "v1", "customresourcedefinitions"};
  const std::string& group = watch_->target().group;
  if (!absl::IsNotFound(status) || group.find('.') == std::string::npos || group == definitions.group)
    return resume();
  // Spares polling for a kind that is not installed, unless CRDs may not be watched.
  WatchHandlers handlers = OnObject([this, resume](const json* definition) {
    if (definition != nullptr) tasks_->Post(resume);
  });
  handlers.on_error = [this, resume](const absl::Status& error) {
    if (!absl::IsUnavailable(error)) tasks_->Post(resume);
  };
  const Target definition = definitions.Named(watch_->target().plural + "." + group);
  definition_ =
      std::make_unique<Watcher>(watch_->client(), definition, ListOptions{.metadata_only = true}, handlers);
  tasks_->Post(resume, kWatchLength);
}

absl::Status WaitFor(const Client& client, const Target& target, Clock::time_point deadline,
                     const std::stop_token& stop, const std::function<bool(const json*)>& done) {
  if (target.name.empty()) return InvalidArgument("a wait for one of {} has no name", target.plural);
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
  WatchHandlers handlers = OnObject(see);
  handlers.on_error = [&](const absl::Status& error) {
    if (absl::IsNotFound(error)) return see(nullptr);  // The kind is gone, and the object with it.
    if (!absl::IsUnavailable(error)) finish(error);
    outage = error;
  };
  handlers.on_recovered = [&] { outage = absl::OkStatus(); };
  ListWatch(client, target, {}, std::move(handlers), finished.get_token(), deadline).Run();
  if (outcome) return *outcome;
  const std::string subject = target.plural + "/" + target.name;
  if (stop.stop_requested()) return absl::CancelledError("stopped waiting for " + subject);
  return absl::DeadlineExceededError(
      fmt::format("timed out waiting for {}{}", subject, outage.ok() ? "" : ": " + Message(outage)));
}

}  // namespace belay::kube
