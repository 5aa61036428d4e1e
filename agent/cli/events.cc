// `belay events`.

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "agent/base/time.h"
#include "agent/cli/commands.h"
#include "agent/cli/listing.h"

namespace belay::cli {
namespace {

v1::EventFilter EventFilterOf(const Connection& connection, const Options& options) {
  v1::EventFilter filter;
  filter.set_namespace_(connection.ns());
  filter.set_name(options.name);
  const EventOptions& flags = options.events;
  if (flags.since > Seconds(0)) filter.mutable_since()->set_seconds(flags.since.count());
  for (const std::string& word : flags.kinds) {
    for (const absl::string_view kind : absl::StrSplit(word, ','))
      filter.add_kinds(absl::AsciiStrToLower(absl::StripAsciiWhitespace(kind)));
  }
  // A user's name can hold a comma.
  filter.mutable_actors()->Add(flags.actors.begin(), flags.actors.end());
  return filter;
}

// Puts older pages in front of `list`, as far as --limit allows.
absl::Status AddOlderEvents(Connection& connection, const Options& options, v1::ListEventsResponse& list) {
  const int limit = options.events.limit;
  v1::ListEventsRequest request;
  *request.mutable_filter() = EventFilterOf(connection, options);
  while (!list.next_page_token().empty() && (limit == 0 || list.events_size() < limit)) {
    request.set_page_token(list.next_page_token());
    request.set_page_size(limit == 0 ? 0 : limit - list.events_size());
    BELAY_ASSIGN_OR_RETURN(v1::ListEventsResponse older, connection.Call(&Stub::ListEvents, request));
    for (v1::ReleaseEvent& event : *list.mutable_events()) *older.add_events() = std::move(event);
    list = std::move(older);
  }
  return absl::OkStatus();
}

std::string EventTime(const google::protobuf::Timestamp& time) {
  return FormatTime(Time(Seconds(time.seconds())));
}

Row EventHeader(bool with_namespace) {
  Row header = {"TIME", "RELEASE", "EVENT", "WHO", "WHAT"};
  if (with_namespace) header.insert(header.begin() + 1, "NAMESPACE");
  return header;
}

// One row for each event, and one more for each further line of a hook's log.
std::vector<Row> EventRows(const google::protobuf::RepeatedPtrField<v1::ReleaseEvent>& events,
                           bool with_namespace) {
  std::vector<Row> rows;
  for (const v1::ReleaseEvent& event : events) {
    std::string what = event.what();
    if (event.count() > 1)
      what += fmt::format(" ({} times since {})", event.count(), EventTime(event.time()));
    if (!event.why().empty()) what += ": " + event.why();
    Row row = {EventTime(event.last_time()), event.name(), event.kind(),
               event.who().empty() ? "-" : event.who(), ""};
    if (with_namespace) row.insert(row.begin() + 1, event.namespace_());
    for (const absl::string_view line : absl::StrSplit(absl::StripTrailingAsciiWhitespace(what), '\n')) {
      row.back() = std::string(line);
      rows.push_back(row);
      // The time stays, so that the lines stay together among other clusters' events.
      std::fill(row.begin() + 1, row.end(), "");
    }
  }
  return rows;
}

Outcome FollowEvents(Connection& connection, const Options& options) {
  const std::string& format = options.global.output;
  const bool with_namespace = options.global.all_namespaces;
  Table table(EventHeader(with_namespace));
  const auto show = [&](const v1::WatchEventsResponse& response) -> absl::Status {
    v1::ListEventsResponse list;
    *list.mutable_events() = response.events();
    list.set_next_page_token(response.next_page_token());
    BELAY_RETURN_IF_ERROR(AddOlderEvents(connection, options, list));
    if (format.empty()) {
      for (auto& row : EventRows(list.events(), with_namespace)) table.Add(std::move(row));
      return Print(table.Take());
    }
    for (const v1::ReleaseEvent& event : list.events()) {
      BELAY_ASSIGN_OR_RETURN(const std::string document, Serialize(event, format));
      BELAY_RETURN_IF_ERROR(Print((format == "yaml" ? "---\n" : "") + document));
    }
    return absl::OkStatus();
  };
  v1::WatchEventsRequest request;
  *request.mutable_filter() = EventFilterOf(connection, options);
  request.set_page_size(options.events.limit);
  BELAY_RETURN_IF_ERROR(connection.Stream(&Stub::WatchEvents, request, show));
  return Exit::kDone;
}

absl::StatusOr<Listing> AskEvents(Connection& connection, const Options& options) {
  v1::ListEventsRequest request;
  *request.mutable_filter() = EventFilterOf(connection, options);
  request.set_page_size(options.events.limit);
  BELAY_ASSIGN_OR_RETURN(v1::ListEventsResponse list, connection.Call(&Stub::ListEvents, request));
  BELAY_RETURN_IF_ERROR(AddOlderEvents(connection, options, list));
  list.set_notice(connection.JournalNotice());
  Listing listing{.rows = EventRows(list.events(), options.global.all_namespaces), .notice = list.notice()};
  listing.document = std::make_shared<v1::ListEventsResponse>(std::move(list));
  return listing;
}

Outcome ShowEvents(const Options& options) {
  if (!options.watch)
    return ShowListing(options,
                       {"events", EventHeader(options.global.all_namespaces), AskEvents, /*by_time=*/true});
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  TextOutput(options).Write(NoticeLine(connection.JournalNotice()));
  return FollowEvents(connection, options);
}

}  // namespace

void AddEvents(Subcommand root, Options& options) {
  const Subcommand events = root.Add("events", ShowEvents, "List who did what to which release, and why");
  events.Release(options);
  events.Duration("--since", options.events.since, "Only events of this last period, such as 24h or 7d");
  events
      .Repeatable("--kind", options.events.kinds, "KIND", "Only these kinds, such as refusal,permit,removal")
      .Utf8();
  events.Repeatable("--actor", options.events.actors, "USER", "Only what this user did or asked for").Utf8();
  events.Number("--limit", options.events.limit, 1, "Only the newest N");
  events.Switch("-w,--watch", options.watch, "Go on printing events as they happen");
}

}  // namespace belay::cli
