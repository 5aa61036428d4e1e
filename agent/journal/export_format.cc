#include "agent/journal/export_format.h"

#include <absl/strings/escaping.h>

#include <istream>

#include "agent/base/crypto.h"
#include "agent/base/json.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/journal/merge.h"
#include "agent/journal/release_codec.h"
#include "agent/journal/store.h"

namespace belay::journal {
namespace {

constexpr std::string_view kFormat = "belay-journal";
constexpr int kFormatVersion = 2;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr int kMaxDepth = 32;
constexpr int kMaxValuesPerLine = 2'000'000;

absl::Status LineTooLong() {
  return InvalidArgument("a line is longer than {} MiB", kMaxExportLineBytes >> 20);
}

// What a trailer says of the lines before it.
struct Tally {
  std::int64_t releases = 0;
  std::int64_t bodies = 0;
  std::int64_t events = 0;
  Sha256 digest;
};

json Trailer(Tally& tally) {
  return {{"releases", tally.releases},
          {"bodies", tally.bodies},
          {"events", tally.events},
          {"sha256", tally.digest.FinishHex()}};
}

absl::Status CheckShape(std::string_view line) { return CheckJsonShape(line, kMaxDepth, kMaxValuesPerLine); }

class ExportReader {
 public:
  explicit ExportReader(Take take) : take_(std::move(take)) {}

  bool ended() const { return ended_; }

  absl::Status Read(std::string_view line) {
    if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF"))
      return InvalidArgument("it is UTF-16: save it as UTF-8");
    if (!begun_ && line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    if (line.empty()) return absl::OkStatus();
    if (ended_) return InvalidArgument("there is more after the trailer");
    BELAY_RETURN_IF_ERROR(CheckShape(line));

    const json document = json::parse(line, nullptr, /*allow_exceptions=*/false);
    BELAY_RETURN_IF_ERROR(begun_ ? ReadEntry(document) : ReadHeader(Member(document, "header")));
    if (!ended_) tally_.digest.Update(fmt::format("{}\n", line));
    return absl::OkStatus();
  }

 private:
  absl::Status ReadHeader(const json& header) {
    if (Member(header, "format") != json(kFormat))
      return InvalidArgument("it is not the header of a belay journal export");
    if (const json& version = Member(header, "version"); version != 1 && version != kFormatVersion) {
      return InvalidArgument("this belay reads only versions 1 and {} of the export format", kFormatVersion);
    }
    begun_ = true;
    return absl::OkStatus();
  }

  absl::Status ReadEntry(const json& document) {
    if (!document.is_object() || document.size() != 1)
      return InvalidArgument("it is cut short, or is not one JSON entry");
    const auto entry = document.begin();
    if (entry.key() == "release") return ReadRelease(*entry);
    if (entry.key() == "body") return ReadBody(*entry);
    if (entry.key() == "event") return ReadEvent(*entry);
    if (entry.key() != "trailer") return InvalidArgument("it is not a release, body, event or trailer");
    if (*entry != Trailer(tally_))
      return InvalidArgument("the trailer does not match the lines before it: some were changed or lost");
    ended_ = true;
    return Hand();
  }

  absl::Status ReadRelease(const json& document) {
    BELAY_ASSIGN_OR_RETURN(Release release, DecodeRelease(document));
    if (release.revisions.size() > kMaxImportedRevisions) {
      return InvalidArgument("a release has more than {} revisions", kMaxImportedRevisions);
    }
    if (!release.trash.points.empty() && release.trash.points.back().number > kMaxImportedPoint)
      return InvalidArgument("a release has more than {} restore points", kMaxImportedPoint);
    BELAY_RETURN_IF_ERROR(MoveTo(release.key));
    awaited_ = BodyIds(release);
    contents_.release = std::move(release);
    ++tally_.releases;
    return absl::OkStatus();
  }

  absl::Status ReadBody(const json& document) {
    const json& base64 = Member(document, "base64");
    Body body;
    if (!base64.is_string() || !absl::Base64Unescape(base64.get_ref<const std::string&>(), &body.bytes)) {
      return InvalidArgument("a body is not base64");
    }
    body.id = Sha256Hex(body.bytes);
    if (Member(document, "id") != body.id) return InvalidArgument("a body does not match its id");
    if (awaited_.erase(body.id) == 0)
      return InvalidArgument("a body is repeated, or its release does not name it");
    contents_.bodies.push_back(std::move(body));
    ++tally_.bodies;
    return absl::OkStatus();
  }

  absl::Status ReadEvent(const json& document) {
    BELAY_ASSIGN_OR_RETURN(Event event, DecodeEvent(document));
    if (key_ != event.release) BELAY_RETURN_IF_ERROR(MoveTo(event.release));
    if (contents_.events.size() == kMaxEventsPerRelease) {
      return InvalidArgument("a release has more than {} events", kMaxEventsPerRelease);
    }
    contents_.events.push_back(std::move(event));
    ++tally_.events;
    return absl::OkStatus();
  }

  absl::Status MoveTo(const ReleaseKey& key) {
    if (key_ && key <= *key_) return InvalidArgument("a release is repeated or out of order");
    BELAY_RETURN_IF_ERROR(Hand());
    key_ = key;
    return absl::OkStatus();
  }

  absl::Status Hand() {
    if (!awaited_.empty()) return InvalidArgument("the release before it lacks a body that it names");
    return key_ ? take_(*key_, std::exchange(contents_, {})) : absl::OkStatus();
  }

  Take take_;
  Tally tally_;
  bool begun_ = false;
  bool ended_ = false;
  std::optional<ReleaseKey> key_;
  Change contents_;                // Of key_.
  std::set<std::string> awaited_;  // The bodies that its release names and that have not come yet.
};

absl::Status WriteLine(std::string_view kind, std::string_view document, Tally& tally, const Sink& sink) {
  const std::string line = fmt::format("{{\"{}\":{}}}\n", kind, document);
  // An export that cannot be imported must not pass for a backup.
  BELAY_RETURN_IF_ERROR(line.size() > kMaxExportLineBytes ? LineTooLong() : CheckShape(line));
  tally.digest.Update(line);
  return sink(line);
}

absl::Status WriteKey(Store& store, const ReleaseKey& key, Tally& tally, const Sink& sink) {
  BELAY_ASSIGN_OR_RETURN(const std::optional<Release> release, store.FindRelease(key));
  if (release) {
    ++tally.releases;
    BELAY_RETURN_IF_ERROR(WriteLine("release", Encode(*release), tally, sink));
    for (const std::string& id : BodyIds(*release)) {
      const auto bytes = store.ReadBody(key, id);
      if (!bytes.ok()) return DataLoss("{}", Message(bytes.status()));
      const std::string body = fmt::format(R"({{"id":"{}","base64":"{}"}})", id, absl::Base64Escape(*bytes));
      ++tally.bodies;
      BELAY_RETURN_IF_ERROR(WriteLine("body", body, tally, sink));
    }
  }
  BELAY_ASSIGN_OR_RETURN(const std::vector<Event> events, store.Events(key));
  tally.events += std::ssize(events);
  for (const Event& event : events) BELAY_RETURN_IF_ERROR(WriteLine("event", Encode(event), tally, sink));
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteExport(Store& store, const Sink& sink) {
  const json header = {{"format", kFormat},
                       {"version", kFormatVersion},
                       {"journal", store.id()},
                       {"exported", FormatTime(Now())}};
  Tally tally;
  BELAY_RETURN_IF_ERROR(WriteLine("header", header.dump(), tally, sink));
  for (const ReleaseKey& key : store.Keys())
    BELAY_RETURN_IF_ERROR(WithContext(WriteKey(store, key, tally, sink), "exporting " + ToString(key)));
  return sink(fmt::format("{{\"trailer\":{}}}\n", Trailer(tally).dump()));
}

absl::StatusOr<std::optional<std::string>> ReadLine(std::istream& input) {
  constexpr std::streamsize kChunkBytes = 4096;
  std::array<char, kChunkBytes> chunk{};
  std::string line;
  for (bool more = true; more;) {
    input.getline(chunk.data(), kChunkBytes);
    if (input.bad()) return Unavailable("the export cannot be read");
    if (input.gcount() == 0 && line.empty()) return std::optional<std::string>();
    // The count includes the "\n" when there was one. A full chunk sets failbit alone.
    line.append(chunk.data(), input.gcount() - (input.good() ? 1 : 0));
    if (line.size() > kMaxExportLineBytes) return LineTooLong();
    more = input.fail() && !input.eof();
    if (more) input.clear();
  }
  if (line.ends_with('\r')) line.pop_back();
  return std::optional(std::move(line));
}

absl::Status ReadExport(const LineSource& source, const Take& take) {
  ExportReader reader(take);
  std::uint64_t bytes = 0;
  for (std::int64_t number = 1;; ++number) {
    const auto line = source();
    if (line.ok() && !*line) break;
    if (line.ok()) bytes += (*line)->size() + 1;
    if (bytes > kMaxExportBytes)
      return InvalidArgument("the export is larger than {} GiB", kMaxExportBytes >> 30);
    const absl::Status status = line.ok() ? reader.Read(**line) : line.status();
    if (absl::IsInvalidArgument(status))
      return WithContext(status, fmt::format("line {} of the export", number));
    BELAY_RETURN_IF_ERROR(status);
  }
  return reader.ended() ? absl::OkStatus() : InvalidArgument("the export is cut short: it has no trailer");
}

}  // namespace belay::journal
