#include "agent/api/events.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/model/containers.h"

namespace belay::api {
namespace {

using journal::StoredEvent;

constexpr std::size_t kMaxEventsInPage = 5000;
constexpr std::size_t kMaxEventPageBytes = std::size_t{3} << 20;  // gRPC's clients take 4 MiB by default.
constexpr int kMaxActors = 100;
constexpr std::chrono::milliseconds kEventWatchTick{500};

// Where an event stands among those of all releases. As text it is a page token.
struct EventPosition {
  std::int64_t last_time = 0;
  ReleaseKey release;
  std::int64_t sequence = 0;

  auto operator<=>(const EventPosition&) const = default;

  std::string Token() const {
    return fmt::format("{}/{}/{}/{}", last_time, release.ns, release.name, sequence);
  }

  static absl::StatusOr<std::optional<EventPosition>> Parse(const std::string& token) {
    if (token.empty()) return std::nullopt;
    const std::vector<std::string> parts = absl::StrSplit(token, absl::MaxSplits('/', 3));
    EventPosition position;
    if (parts.size() != 4 || !absl::SimpleAtoi(parts[0], &position.last_time) ||
        !absl::SimpleAtoi(parts[3], &position.sequence))
      return InvalidArgument("the page token is not one that belay gave");
    position.release = {parts[1], parts[2]};
    return position;
  }
};

// Keeps the newest of the events that it is given.
class EventPage {
 public:
  EventPage(int size, std::optional<EventPosition> before)
      : size_(size == 0 ? kMaxEventsInPage : std::min<std::size_t>(size, kMaxEventsInPage)),
        before_(std::move(before)) {}

  void Add(const StoredEvent& stored) {
    const Event& event = stored.event;
    const EventPosition position{LastTimeOf(event).time_since_epoch().count(), event.release,
                                 stored.sequence};
    if ((before_ && position >= *before_) || (dropped_ && position < *dropped_)) return;
    bytes_ += (events_[position] = ViewOf(event)).ByteSizeLong();
    while (events_.size() > size_ || (bytes_ > kMaxEventPageBytes && events_.size() > 1)) {
      const auto oldest = events_.extract(events_.begin());
      bytes_ -= oldest.mapped().ByteSizeLong();
      dropped_ = oldest.key();
    }
  }

  template <typename Response>
  Response Take() {
    Response response;
    if (dropped_) response.set_next_page_token(events_.begin()->first.Token());
    for (auto& [position, view] : events_) *response.add_events() = std::move(view);
    events_.clear();
    return response;
  }

  static v1::ReleaseEvent ViewOf(const Event& event) {
    v1::ReleaseEvent view;
    view.set_namespace_(event.release.ns);
    view.set_name(event.release.name);
    *view.mutable_time() = operations::ToProto(event.time);
    view.set_revision(event.revision);
    view.set_kind(event.kind);
    view.set_who(event.who);
    view.set_what(event.what);
    view.set_why(WhyOf(event));
    view.set_count(event.count);
    *view.mutable_last_time() = operations::ToProto(LastTimeOf(event));
    return view;
  }

 private:
  const std::size_t size_;
  const std::optional<EventPosition> before_;
  std::map<EventPosition, v1::ReleaseEvent> events_;
  std::size_t bytes_ = 0;
  std::optional<EventPosition> dropped_;  // The newest that did not fit.
};

// Reads a release's events for one caller, and remembers how far it has read.
class EventReader {
 public:
  EventReader(Context& context, const Caller& caller, const v1::EventFilter& filter)
      : context_(context), caller_(caller), filter_(filter) {}

  absl::Status Open(int page_size) {
    if (page_size < 0) return InvalidArgument("the page size is negative");
    if (filter_.since().seconds() < 0) return InvalidArgument("since is negative");
    if (filter_.actors_size() > kMaxActors)
      return InvalidArgument("a filter has at most {} actors", kMaxActors);
    for (const std::string& kind : filter_.kinds()) {
      if (!Contains(event_kind::kAll, kind))
        return InvalidArgument("there is no kind of event \"{:.100}\": use {}", kind,
                               fmt::to_string(fmt::join(event_kind::kAll, ", ")));
    }
    if (filter_.has_since()) since_ = Now() - Seconds(filter_.since().seconds());
    if (!names_one()) return AskRightsAnew();
    BELAY_RETURN_IF_ERROR(RequireReadable(context_, caller_, named()));
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(named()));
    return AskRightsAnew();
  }

  bool names_one() const { return !filter_.namespace_().empty() && !filter_.name().empty(); }
  ReleaseKey named() const { return {filter_.namespace_(), filter_.name()}; }

  bool Selects(const ReleaseKey& key) const {
    return (filter_.namespace_().empty() || key.ns == filter_.namespace_()) &&
           (filter_.name().empty() || key.name == filter_.name());
  }

  // A watch can outlast a RoleBinding, or the namespace itself.
  absl::Status AskRightsAnew() {
    reads_logs_.clear();
    reads_everywhere_.reset();
    return visibility_.emplace(context_, caller_).Open(filter_.namespace_());
  }

  absl::Status Fill(EventPage& page) {
    BELAY_ASSIGN_OR_RETURN(const std::vector<ReleaseKey> keys, context_.journal.Keys());
    for (const ReleaseKey& key : keys) {
      BELAY_ASSIGN_OR_RETURN(const std::vector<StoredEvent> events, ReadOn(key));
      for (const StoredEvent& stored : events) page.Add(stored);
    }
    return absl::OkStatus();
  }

  // What is new since the last call that succeeded.
  absl::StatusOr<std::vector<StoredEvent>> ReadOn(const ReleaseKey& key) {
    std::vector<StoredEvent> events;
    if (!Selects(key)) return events;
    BELAY_ASSIGN_OR_RETURN(const bool allowed, visibility_->Allows(key.ns));
    if (!allowed) return events;
    BELAY_ASSIGN_OR_RETURN(events, context_.journal.ReadEventsAfter(key, FindOrNull(cursors_, key)));
    if (events.empty()) return events;
    StoredEvent newest = events.back();
    std::erase_if(events, [&](const StoredEvent& stored) { return !Matches(stored.event); });
    if (!events.empty()) BELAY_RETURN_IF_ERROR(DropHidden(key, events));
    cursors_[key] = std::move(newest);
    return events;
  }

 private:
  bool Matches(const Event& event) const {
    const auto acted = [&](const std::string& actor) {
      return event.who == actor || event.who.starts_with(actor + " as ") ||
             event.who.ends_with(" as " + actor);
    };
    return LastTimeOf(event) >= since_ &&
           (filter_.kinds().empty() || Contains(filter_.kinds(), event.kind)) &&
           (filter_.actors().empty() || std::ranges::any_of(filter_.actors(), acted));
  }

  absl::Status DropHidden(const ReleaseKey& key, std::vector<StoredEvent>& events) {
    BELAY_ASSIGN_OR_RETURN(const Time since, VisibleSince(key));
    std::erase_if(events, [&](const StoredEvent& stored) {
      return stored.event.time < since || (stored.event.kind == event_kind::kHookLog && !ReadsLogs(key.ns));
    });
    return absl::OkStatus();
  }

  // What happened in an earlier namespace of the name is another tenant's.
  absl::StatusOr<Time> VisibleSince(const ReleaseKey& key) {
    if (!context_.in_agent()) return Time::min();
    if (!reads_everywhere_) {
      const absl::Status status = Require(context_, caller_, operations::ReadRight(""));
      if (!absl::IsPermissionDenied(status)) BELAY_RETURN_IF_ERROR(status);
      reads_everywhere_ = status.ok();
    }
    if (*reads_everywhere_) return Time::min();
    const std::shared_ptr<const Release> release = context_.inventory.Known(key);
    // With no revision, nothing says which namespace the events are from, and `history` shows none.
    if (!release->IsKnown()) return Time::max();
    BELAY_ASSIGN_OR_RETURN(const operations::Tenancy tenancy, TenancyOf(context_, caller_, *release));
    return tenancy.Shows(*release) ? tenancy.since : Time::max();
  }

  // A hook's log is its Pod's, and takes the same right.
  bool ReadsLogs(const std::string& ns) {
    if (!reads_logs_.contains(ns))
      reads_logs_[ns] = Require(context_, caller_, {"get", "", "pods/log", ns}).ok();
    return reads_logs_[ns];
  }

  Context& context_;
  const Caller& caller_;
  const v1::EventFilter& filter_;
  Time since_ = Time::min();
  std::optional<Visibility> visibility_;
  std::optional<bool> reads_everywhere_;
  std::map<std::string, bool> reads_logs_;
  std::map<ReleaseKey, StoredEvent> cursors_;
};

using SendEvents = std::function<bool(const v1::WatchEventsResponse&)>;

// Takes each release out of `due` once its news is sent.
absl::Status SendNewEvents(EventReader& reader, std::set<ReleaseKey>& due, const SendEvents& send) {
  BELAY_RETURN_IF_ERROR(reader.AskRightsAnew());
  for (; !due.empty(); due.erase(due.begin())) {
    BELAY_ASSIGN_OR_RETURN(const std::vector<StoredEvent> events, reader.ReadOn(*due.begin()));
    for (const StoredEvent& stored : events) {
      v1::WatchEventsResponse response;
      *response.add_events() = EventPage::ViewOf(stored.event);
      if (!send(response)) return absl::CancelledError("the client has left");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::ListEventsResponse> ListEvents(Context& context, const Caller& caller,
                                                  const v1::ListEventsRequest& request) {
  BELAY_ASSIGN_OR_RETURN(std::optional<EventPosition> before, EventPosition::Parse(request.page_token()));
  EventReader reader(context, caller, request.filter());
  BELAY_RETURN_IF_ERROR(reader.Open(request.page_size()));
  EventPage page(request.page_size(), std::move(before));
  BELAY_RETURN_IF_ERROR(reader.Fill(page));
  auto response = page.Take<v1::ListEventsResponse>();
  const ReleaseKey key = reader.named();
  if (reader.names_one() && response.events().empty() && !context.inventory.Known(key)->IsKnown())
    return NotFound("there is no release {} in namespace {}", key.name, key.ns);
  return response;
}

absl::Status WatchEvents(Context& context, const Caller& caller, const v1::WatchEventsRequest& request,
                         const SendEvents& send, const std::function<bool()>& cancelled) {
  EventReader reader(context, caller, request.filter());
  BELAY_RETURN_IF_ERROR(reader.Open(request.page_size()));
  // From before the list, so that nothing falls between the two. The reader leaves out what it has read.
  journal::EventChanges& changes = context.journal.event_changes();
  std::uint64_t version = changes.version();
  EventPage page(request.page_size(), std::nullopt);
  BELAY_RETURN_IF_ERROR(reader.Fill(page));
  if (!send(page.Take<v1::WatchEventsResponse>())) return absl::CancelledError("the client has left");

  std::set<ReleaseKey> due;
  while (!cancelled()) {
    // Other processes write a local journal.
    if (!context.in_agent()) BELAY_RETURN_IF_ERROR(context.journal.NoteOtherWriters());
    for (ReleaseKey& key : changes.Await(version, Clock::now() + kEventWatchTick)) {
      if (reader.Selects(key)) due.insert(std::move(key));
    }
    const absl::Status status = due.empty() ? absl::OkStatus() : SendNewEvents(reader, due, send);
    if (!absl::IsUnavailable(status)) BELAY_RETURN_IF_ERROR(status);
  }
  return absl::CancelledError("the watch was ended");
}

}  // namespace belay::api
