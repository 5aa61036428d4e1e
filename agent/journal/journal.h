// The durable, encrypted store of releases, record copies and events. See docs/journal.md.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <filesystem>
#include <iosfwd>

#include "agent/base/turns.h"
#include "agent/journal/event_changes.h"
#include "agent/model/event.h"
#include "agent/model/release.h"

namespace belay::journal {

inline constexpr int kMaxEventsPerRelease = 1000;
inline constexpr std::size_t kMaxExportLineBytes = std::size_t{32} << 20;

struct Options {
  std::filesystem::path dir;       // Created when absent.
  std::filesystem::path key_file;  // Empty means dir/journal.key. Created only along with a new journal.
  bool exclusive = false;          // Shuts out other exclusive openers: one agent for each journal.
  bool create = true;              // When false, a folder without a journal is NotFound.
};

using belay::Body;

struct Change {
  std::optional<Release> release;  // Replaces the stored one.
  std::vector<Body> bodies;        // Of `release`. One that none of its revisions names is not stored.
  std::vector<Event> events;       // Of any release, stored or not.
};

struct StoredEvent {
  std::int64_t sequence = 0;  // Rises within a release. An import numbers its events anew.
  Event event;
};

struct Operation {
  std::string id;
  ReleaseKey key;
  std::string bytes;

  bool operator==(const Operation&) const = default;
};

struct VerifyReport {
  int releases = 0;
  int revisions = 0;
  int events = 0;
  std::vector<std::string> problems;  // Empty for a sound journal.
};

// Counts what was new to this journal.
struct ImportReport {
  int releases = 0;
  int revisions = 0;
  int events = 0;
  std::vector<ReleaseKey> touched;  // Sorted. Load these again before committing them.
};

// Takes one line, with its "\n". An error stops the export.
using Sink = std::function<absl::Status(std::string_view line)>;

struct Folder;
class Store;

// Thread-safe, and several processes may open one journal. A write that returned OK is on disk; one that
// failed changed nothing. Damage is DataLoss. A full disk is ResourceExhausted, and the journal stays usable.
class Journal {
 public:
  // DataLoss for a wrong or missing key and for a damaged database, which is never recreated.
  // FailedPrecondition for a newer schema, or when another exclusive opener has it.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(const Options& options);
  virtual ~Journal();

  // Random, and fixed when the journal was created.
  const std::string& id() const { return id_; }
  // Of the database and its write-ahead log.
  std::uint64_t SizeBytes() const;

  // One transaction. It also removes the bodies that the stored release named and the new one does not.
  absl::Status Commit(const Change& change);
  // Removes a release with its bodies and events. OK when there is none.
  absl::Status Forget(const ReleaseKey& key);

  // Sorted by key.
  absl::StatusOr<std::vector<Release>> LoadReleases();
  // NotFound when there is none.
  absl::StatusOr<Release> LoadRelease(const ReleaseKey& key);
  // NotFound when there is none.
  absl::StatusOr<std::string> ReadBody(const ReleaseKey& key, std::string_view id);
  // Oldest first.
  absl::StatusOr<std::vector<Event>> ReadEvents(const ReleaseKey& key);
  // Those that came after `seen`, led by `seen` itself if it has been counted again. All of them for null.
  absl::StatusOr<std::vector<StoredEvent>> ReadEventsAfter(const ReleaseKey& key, const StoredEvent* seen);
  // Of every release that has anything stored, sorted.
  absl::StatusOr<std::vector<ReleaseKey>> Keys();

  // Learns of this object's own writes once they are on disk.
  EventChanges& event_changes() { return event_changes_; }
  // Notes every release there, if another process has written since the last call.
  absl::Status NoteOtherWriters();

  // Adds or replaces. Operations are not exported.
  virtual absl::Status PutOperation(std::string_view id, const ReleaseKey& key, std::string_view bytes);
  // In the order of their first PutOperation.
  virtual absl::StatusOr<std::vector<Operation>> LoadOperations();
  virtual absl::Status DeleteOperation(std::string_view id);

  // Both read a snapshot on a connection of their own, so commits go on meanwhile.
  absl::StatusOr<VerifyReport> Verify();
  // JSON Lines, NOT encrypted: it holds every release's values and Secrets.
  absl::Status Export(const Sink& sink);

  // Adds what an export has and this journal lacks, or nothing at all (InvalidArgument for a bad export).
  // It authorises nothing and lowers no level. Other calls wait only once `input` has been read and checked.
  absl::StatusOr<ImportReport> Import(std::istream& input);

 protected:
  // With no store, for a subclass that keeps operations alone, as the simulation's does.
  Journal();

 private:
  Journal(Folder folder, std::unique_ptr<Store> store);

  const std::unique_ptr<Folder> folder_;
  const std::string id_;
  Turns<Store> store_;
  EventChanges event_changes_;
};

}  // namespace belay::journal
