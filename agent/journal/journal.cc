#include "agent/journal/journal.h"

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/journal/export_format.h"
#include "agent/journal/folder.h"
#include "agent/journal/merge.h"
#include "agent/journal/store.h"

namespace belay::journal {
namespace {

void VerifyKey(Store& store, const ReleaseKey& key, VerifyReport& report) {
  const auto sound = [&](const absl::Status& status) {
    if (!status.ok()) report.problems.push_back(Message(status));
    return status.ok();
  };
  if (const auto events = store.Events(key); sound(events.status()))
    report.events += static_cast<int>(events->size());
  const auto found = store.FindRelease(key);
  if (!sound(found.status()) || !*found) return;
  const std::optional<Release>& release = *found;
  ++report.releases;
  report.revisions += static_cast<int>(release->revisions.size());
  for (const std::string& id : BodyIds(*release)) sound(store.ReadBody(key, id).status());
}

absl::Status ImportKey(Store& store, const ReleaseKey& key, const Change& imported, ImportReport& report) {
  bool touched = false;
  if (imported.release) {
    BELAY_ASSIGN_OR_RETURN(const std::optional<Release> stored, store.FindRelease(key));
    // Retention counts from the import, or an old export would be forgotten as soon as it was read.
    Release release = stored.value_or(Release{.key = key, .changed = Now()});
    report.releases += stored ? 0 : 1;
    report.revisions += MergeRelease(release, *imported.release);
    touched = stored != release;
    store.PutRelease(release, imported.bodies);
  }
  BELAY_ASSIGN_OR_RETURN(std::vector<Event> events, store.Events(key));
  const int added = MergeEvents(events, imported.events);
  if (added > 0) store.ReplaceEvents(key, events);
  report.events += added;
  if (touched || added > 0) report.touched.push_back(key);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<StoredEvent>> EventsAfter(Store& store, const ReleaseKey& key,
                                                     const StoredEvent& seen) {
  const auto is_seen = [&](const StoredEvent& stored) {
    return stored.event.time == seen.event.time && CountRepeat(stored.event, seen.event);
  };
  BELAY_ASSIGN_OR_RETURN(std::vector<StoredEvent> events, store.EventsFrom(key, seen.sequence));
  // An import has moved it, newer events have pushed it out, or the release was forgotten.
  if (events.empty() || !is_seen(events.front())) {
    BELAY_ASSIGN_OR_RETURN(events, store.EventsFrom(key, 0));
  }
  const auto found = std::ranges::find_if(events, is_seen);
  if (found == events.end()) {
    std::erase_if(events, [&](const StoredEvent& stored) { return stored.event.time < seen.event.time; });
  } else {
    events.erase(events.begin(), found->event.count == seen.event.count ? found + 1 : found);
  }
  return events;
}

// Reads all of `input` and keeps it on disk: an export can be far larger than the agent's memory.
absl::StatusOr<Spool> CheckAndPark(std::istream& input, const std::filesystem::path& dir) {
  BELAY_ASSIGN_OR_RETURN(Spool spool, Spool::Create(dir));
  const LineSource parking = [&]() -> absl::StatusOr<std::optional<std::string>> {
    BELAY_ASSIGN_OR_RETURN(std::optional<std::string> line, ReadLine(input));
    if (line && !line->empty()) BELAY_RETURN_IF_ERROR(spool.Add(*line));
    return line;
  };
  BELAY_RETURN_IF_ERROR(
      ReadExport(parking, [](const ReleaseKey&, const Change&) { return absl::OkStatus(); }));
  BELAY_RETURN_IF_ERROR(spool.Rewind());
  return spool;
}

}  // namespace

Journal::Journal(Folder folder, std::unique_ptr<Store> store)
    : folder_(std::make_unique<Folder>(std::move(folder))), id_(store->id()), store_(std::move(store)) {}

Journal::Journal() : store_(nullptr) {}
Journal::~Journal() = default;

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(const Options& options) {
  BELAY_ASSIGN_OR_RETURN(Folder folder, OpenFolder(options));
  auto store = Store::Open(folder.database, folder.key);
  const absl::Status status =
      store.ok() ? (*store)->Read(std::mem_fn(&Store::CheckStructure)) : store.status();
  BELAY_RETURN_IF_ERROR(WithContext(status, folder.database.string()));
  return std::unique_ptr<Journal>(new Journal(std::move(folder), *std::move(store)));
}

std::uint64_t Journal::SizeBytes() const {
  std::uint64_t total = 0;
  for (const char* suffix : {"", "-wal"}) {
    std::error_code absent;
    const std::uintmax_t size = std::filesystem::file_size(folder_->database.string() + suffix, absent);
    if (!absent) total += size;
  }
  return total;
}

absl::Status Journal::Commit(const Change& change) {
  absl::Status status = store_.Take()->Write([&](Store& store) {
    for (const Body& body : change.bodies) {
      if (body.id != Sha256Hex(body.bytes)) return InvalidArgument("a body does not match its id");
    }
    if (change.release) store.PutRelease(*change.release, change.bodies);
    for (const Event& event : change.events) BELAY_RETURN_IF_ERROR(store.AppendEvent(event));
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  for (const Event& event : change.events) event_changes_.Note(event.release);
  return status;
}

absl::Status Journal::Forget(const ReleaseKey& key) {
  event_changes_.Forget(key);
  return store_.Take()->Write([&](Store& store) { return store.Forget(key); });
}

absl::StatusOr<std::vector<Release>> Journal::LoadReleases() {
  return store_.Take()->Read([&](Store& store) { return store.Releases(); });
}

absl::StatusOr<Release> Journal::LoadRelease(const ReleaseKey& key) {
  BELAY_ASSIGN_OR_RETURN(std::optional<Release> release,
                         store_.Take()->Read([&](Store& store) { return store.FindRelease(key); }));
  if (!release) return NotFound("the journal has no release {}", key);
  return *std::move(release);
}

absl::StatusOr<std::string> Journal::ReadBody(const ReleaseKey& key, std::string_view id) {
  return store_.Take()->Read([&](Store& store) { return store.ReadBody(key, id); });
}

absl::StatusOr<std::vector<Event>> Journal::ReadEvents(const ReleaseKey& key) {
  return store_.Take()->Read([&](Store& store) { return store.Events(key); });
}

absl::StatusOr<std::vector<StoredEvent>> Journal::ReadEventsAfter(const ReleaseKey& key,
                                                                  const StoredEvent* seen) {
  return store_.Take()->Read([&](Store& store) {
    return seen == nullptr ? store.EventsFrom(key, 0) : EventsAfter(store, key, *seen);
  });
}

absl::StatusOr<std::vector<ReleaseKey>> Journal::Keys() {
  return store_.Take()->Read(
      [](Store& store) { return absl::StatusOr<std::vector<ReleaseKey>>(store.Keys()); });
}

absl::Status Journal::NoteOtherWriters() {
  return store_.Take()->Read([&](Store& store) {
    if (!store.OthersHaveWritten()) return absl::OkStatus();
    for (const ReleaseKey& key : store.Keys()) event_changes_.Note(key);
    return absl::OkStatus();
  });
}

absl::Status Journal::PutOperation(std::string_view id, const ReleaseKey& key, std::string_view bytes) {
  return store_.Take()->Write([&](Store& store) { return store.PutOperation(id, key, bytes); });
}

absl::StatusOr<std::vector<Operation>> Journal::LoadOperations() {
  return store_.Take()->Read([&](Store& store) { return store.Operations(); });
}

absl::Status Journal::DeleteOperation(std::string_view id) {
  return store_.Take()->Write([&](Store& store) { return store.DeleteOperation(id); });
}

absl::StatusOr<VerifyReport> Journal::Verify() {
  BELAY_ASSIGN_OR_RETURN(const auto own, Store::Open(folder_->database, folder_->key));
  VerifyReport report;
  absl::Status status = own->Read([&](Store& store) {
    BELAY_RETURN_IF_ERROR(store.CheckStructure());
    for (const ReleaseKey& key : store.Keys()) VerifyKey(store, key, report);
    return store.Operations().status();
  });
  if (!status.ok() && !absl::IsDataLoss(status)) return status;
  if (!status.ok()) report.problems.push_back(Message(status));
  return report;
}

absl::Status Journal::Export(const Sink& sink) {
  BELAY_ASSIGN_OR_RETURN(const auto own, Store::Open(folder_->database, folder_->key));
  return own->Read([&](Store& store) {
    BELAY_RETURN_IF_ERROR(store.CheckStructure());
    return WriteExport(store, sink);
  });
}

absl::StatusOr<ImportReport> Journal::Import(std::istream& input) {
  BELAY_ASSIGN_OR_RETURN(Spool spool, CheckAndPark(input, folder_->database.parent_path()));
  ImportReport report;
  const auto store = store_.Take();
  const Take merge = [&](const ReleaseKey& key, const Change& imported) {
    return ImportKey(*store, key, imported, report);
  };
  BELAY_RETURN_IF_ERROR(
      store->Write([&](Store&) { return ReadExport([&] { return spool.Next(); }, merge); }));
  for (const ReleaseKey& key : report.touched) event_changes_.Note(key);
  return report;
}

}  // namespace belay::journal
