#include "agent/journal/store.h"

#include <SQLiteCpp/Statement.h>
#include <sqlite3.h>

#include <limits>

#include "agent/base/crypto.h"
#include "agent/base/json.h"
#include "agent/base/status.h"
#include "agent/journal/merge.h"
#include "agent/journal/release_codec.h"

namespace belay::journal {
namespace {

constexpr int kBusyTimeoutMs = 5000;
constexpr std::size_t kIdBytes = 16;

// kMigrations[n] takes schema version n to n + 1. Append to it; journals on disk have run the rest.
// Keys are in both a table and its index, so that CheckStructure finds a damaged one.
constexpr std::array kMigrations = {
    R"(
  CREATE TABLE identity (sealed BLOB NOT NULL);
  CREATE TABLE releases (ns TEXT, name TEXT, sealed BLOB NOT NULL, UNIQUE (ns, name));
  CREATE TABLE bodies (ns TEXT, name TEXT, id TEXT, sealed BLOB NOT NULL, UNIQUE (ns, name, id));
  CREATE TABLE events (ns TEXT, name TEXT, sequence INTEGER, sealed BLOB NOT NULL, UNIQUE (ns, name, sequence));
  CREATE TABLE operations (position INTEGER PRIMARY KEY, ns TEXT, name TEXT, id TEXT UNIQUE, sealed BLOB NOT NULL);
)",
    "-- Releases have a ledger, which an older belay would drop. DecodeRelease converts each as it is read."};
constexpr int kSchemaVersion = kMigrations.size();

absl::Status Damaged(std::string_view how) { return DataLoss("the journal is damaged: {}", how); }

struct Blob {
  std::string bytes;
};

// A statement with its parameters bound in order. A ReleaseKey takes two.
class Query : public SQLite::Statement {
 public:
  Query(const SQLite::Database& db, const char* sql, const auto&... values) : Statement(db, sql) {
    (Add(values), ...);
  }

  std::string Text(int column) const { return getColumn(column).getString(); }
  ReleaseKey Key() const { return {Text(0), Text(1)}; }

 private:
  void Add(std::int64_t number) { bind(++bound_, number); }
  void Add(std::string_view text) { bind(++bound_, std::string(text)); }
  void Add(const Blob& blob) { bind(++bound_, blob.bytes.data(), static_cast<int>(blob.bytes.size())); }
  void Add(const ReleaseKey& key) {
    Add(key.ns);
    Add(key.name);
  }

  int bound_ = 0;
};

void Exec(const SQLite::Database& db, const char* sql, const auto&... values) {
  Query(db, sql, values...).exec();
}

int SchemaVersion(SQLite::Database& db) { return db.execAndGet("PRAGMA user_version").getInt(); }

absl::Status Migrate(SQLite::Database& db) {
  for (int version = SchemaVersion(db); version < kSchemaVersion; ++version) {
    db.exec(kMigrations.at(version));
    db.exec(fmt::format("PRAGMA user_version = {}", version + 1));
  }
  return absl::OkStatus();
}

}  // namespace

// Where a value is stored. It is sealed in, so that a value moved to another row or journal does not open.
struct Store::Row {
  std::string_view kind;
  ReleaseKey key;
  std::string id;

  std::string Associated(std::string_view journal) const {
    return fmt::format("{} {} {}:{} {}:{} {}", journal, kind, key.ns.size(), key.ns, key.name.size(),
                       key.name, id);
  }
  std::string Name() const { return fmt::format("{}{}{} of {}", kind, id.empty() ? "" : " ", id, key); }
};

absl::Status Store::ToStatus(const SQLite::Exception& error) {
  const int detail = error.getExtendedErrorCode();
  const int code = error.getErrorCode() & 0xff;
  // SQLite reports a quota or a limit on file size only as a failed write.
  if (code == SQLITE_FULL || detail == SQLITE_IOERR_WRITE || detail == SQLITE_IOERR_SHMSIZE)
    return ResourceExhausted("the journal's disk is full or refuses writes: {}", error.what());
  // The statements here are fixed, so a plain SQL error means that the stored schema is damaged.
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) return Damaged(error.what());
  return Unavailable("the journal cannot be used: {}", error.what());
}

Store::Store(const std::filesystem::path& path, std::string key)
    : db_(path.c_str(), SQLite::OPEN_READWRITE, kBusyTimeoutMs), key_(std::move(key)) {
  db_.exec(
      "PRAGMA synchronous = FULL; PRAGMA cache_size = -512; PRAGMA journal_size_limit = 8388608;"
      "PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON");
}

absl::Status Store::Create(const std::filesystem::path& path, const std::string& key) try {
  Store store(path, key);
  // The file is discarded unless all of this succeeds, so it needs no log yet.
  store.db_.exec("PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = FULL; BEGIN");
  BELAY_RETURN_IF_ERROR(Migrate(store.db_));
  Exec(store.db_, "INSERT INTO identity VALUES (?)", Blob{belay::Seal(key, RandomHex(kIdBytes), "identity")});
  store.db_.exec("COMMIT; PRAGMA journal_mode = WAL");
  return absl::OkStatus();
} catch (const SQLite::Exception& error) {
  return ToStatus(error);
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::filesystem::path& path,
                                                   const std::string& key) try {
  std::unique_ptr<Store> store(new Store(path, key));
  SQLite::Database& db = store->db_;
  const int version = SchemaVersion(db);
  if (version < 1) return Damaged("it has no schema");
  if (version > kSchemaVersion) {
    return FailedPrecondition(
        "the journal has schema version {}, and this belay reads up to {}: use a newer belay", version,
        kSchemaVersion);
  }
  auto id = belay::Open(key, db.execAndGet("SELECT (SELECT sealed FROM identity)").getString(), "identity");
  if (!id.ok()) return DataLoss("the key does not open the journal: it is another key, or one is damaged");
  store->id_ = *std::move(id);
  if (version < kSchemaVersion) BELAY_RETURN_IF_ERROR(store->Write([&](Store&) { return Migrate(db); }));
  return store;
} catch (const SQLite::Exception& error) {
  return ToStatus(error);
}

std::string Store::Seal(const Row& row, std::string_view plaintext) const {
  return belay::Seal(key_, plaintext, row.Associated(id_));
}

absl::StatusOr<std::string> Store::Unseal(const Row& row, std::string_view sealed) const {
  auto plaintext = belay::Open(key_, sealed, row.Associated(id_));
  if (!plaintext.ok()) return Damaged(fmt::format("{}: {}", row.Name(), Message(plaintext.status())));
  return plaintext;
}

template <typename T>
absl::StatusOr<T> Store::UnsealJson(const Row& row, std::string_view sealed, auto decode) const {
  BELAY_ASSIGN_OR_RETURN(const std::string text, Unseal(row, sealed));
  absl::StatusOr<T> value = decode(json::parse(text, nullptr, /*allow_exceptions=*/false));
  if (!value.ok()) return Damaged(fmt::format("{}: {}", row.Name(), Message(value.status())));
  return value;
}

absl::Status Store::CheckStructure() {
  const std::string verdict = db_.execAndGet("PRAGMA integrity_check(1)").getString();
  return verdict == "ok" ? absl::OkStatus() : Damaged(verdict);
}

std::vector<ReleaseKey> Store::Keys() {
  Query query(
      db_,
      "SELECT ns, name FROM releases UNION SELECT ns, name FROM bodies UNION SELECT ns, name FROM events "
      "ORDER BY ns, name");
  std::vector<ReleaseKey> keys;
  while (query.executeStep()) keys.push_back(query.Key());
  return keys;
}

bool Store::OthersHaveWritten() {
  const std::int64_t version = db_.execAndGet("PRAGMA data_version").getInt64();
  return std::exchange(data_version_, version) != version;
}

absl::StatusOr<std::vector<Release>> Store::Releases() {
  Query query(db_, "SELECT ns, name, sealed FROM releases ORDER BY ns, name");
  std::vector<Release> releases;
  while (query.executeStep()) {
    BELAY_ASSIGN_OR_RETURN(releases.emplace_back(),
                           UnsealJson<Release>({"release", query.Key()}, query.Text(2), DecodeRelease));
  }
  return releases;
}

absl::StatusOr<std::optional<Release>> Store::FindRelease(const ReleaseKey& key) {
  Query query(db_, "SELECT sealed FROM releases WHERE ns = ? AND name = ?", key);
  if (!query.executeStep()) return std::optional<Release>();
  return UnsealJson<Release>({"release", key}, query.Text(0), DecodeRelease);
}

void Store::PutRelease(const Release& release, const std::vector<Body>& bodies) {
  const ReleaseKey& key = release.key;
  Exec(db_, "INSERT OR REPLACE INTO releases VALUES (?, ?, ?)", key,
       Blob{Seal({"release", key}, Encode(release))});

  std::set<std::string> lacking = BodyIds(release);
  std::vector<std::string> unnamed;
  for (Query stored(db_, "SELECT id FROM bodies WHERE ns = ? AND name = ?", key); stored.executeStep();) {
    if (lacking.erase(stored.Text(0)) == 0) unnamed.push_back(stored.Text(0));
  }
  for (const std::string& id : unnamed) {
    Exec(db_, "DELETE FROM bodies WHERE ns = ? AND name = ? AND id = ?", key, id);
  }
  for (const Body& body : bodies) {
    if (lacking.erase(body.id) == 0) continue;
    Exec(db_, "INSERT INTO bodies VALUES (?, ?, ?, ?)", key, body.id,
         Blob{Seal({"body", key, body.id}, body.bytes)});
  }
}

absl::Status Store::Forget(const ReleaseKey& key) {
  Exec(db_, "DELETE FROM releases WHERE ns = ? AND name = ?", key);
  Exec(db_, "DELETE FROM bodies WHERE ns = ? AND name = ?", key);
  ReplaceEvents(key, {});
  return absl::OkStatus();
}

absl::StatusOr<std::string> Store::ReadBody(const ReleaseKey& key, std::string_view id) {
  const Row row{"body", key, std::string(id)};
  Query query(db_, "SELECT sealed FROM bodies WHERE ns = ? AND name = ? AND id = ?", key, id);
  if (!query.executeStep()) return NotFound("the journal lacks {}", row.Name());
  return Unseal(row, query.Text(0));
}

absl::StatusOr<std::vector<Event>> Store::Events(const ReleaseKey& key) {
  BELAY_ASSIGN_OR_RETURN(std::vector<StoredEvent> stored,
                         EventsFrom(key, std::numeric_limits<std::int64_t>::min()));
  std::vector<Event> events;
  events.reserve(stored.size());
  for (StoredEvent& each : stored) events.push_back(std::move(each.event));
  return events;
}

absl::StatusOr<std::vector<StoredEvent>> Store::EventsFrom(const ReleaseKey& key, std::int64_t sequence) {
  Query query(
      db_,
      "SELECT sequence, sealed FROM events WHERE ns = ? AND name = ? AND sequence >= ? ORDER BY sequence",
      key, sequence);
  std::vector<StoredEvent> events;
  while (query.executeStep()) {
    StoredEvent& stored = events.emplace_back(StoredEvent{query.getColumn(0).getInt64()});
    BELAY_ASSIGN_OR_RETURN(stored.event,
                           UnsealJson<Event>({"event", key, query.Text(0)}, query.Text(1), DecodeEvent));
  }
  return events;
}

absl::Status Store::AppendEvent(const Event& event) {
  const ReleaseKey& key = event.release;
  std::int64_t last = 0;
  std::optional<Event> counted;
  if (Query query(db_, "SELECT sequence, sealed FROM events WHERE ns = ? AND name = ? ORDER BY sequence DESC",
                  key);
      query.executeStep()) {
    BELAY_ASSIGN_OR_RETURN(Event previous,
                           UnsealJson<Event>({"event", key, query.Text(0)}, query.Text(1), DecodeEvent));
    last = query.getColumn(0).getInt64();
    counted = CountRepeat(std::move(previous), event);
  }
  if (!counted) ++last;
  PutEvent(last, counted.value_or(event));
  Exec(db_, "DELETE FROM events WHERE ns = ? AND name = ? AND sequence <= ?", key,
       last - kMaxEventsPerRelease);
  return absl::OkStatus();
}

void Store::ReplaceEvents(const ReleaseKey& key, const std::vector<Event>& events) {
  Exec(db_, "DELETE FROM events WHERE ns = ? AND name = ?", key);
  std::int64_t sequence = 0;
  for (const Event& event : events) PutEvent(++sequence, event);
}

void Store::PutEvent(std::int64_t sequence, const Event& event) {
  const Blob sealed{Seal({"event", event.release, std::to_string(sequence)}, Encode(event))};
  Exec(db_, "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?)", event.release, sequence, sealed);
}

absl::StatusOr<std::vector<Operation>> Store::Operations() {
  Query query(db_, "SELECT ns, name, id, sealed FROM operations ORDER BY position");
  std::vector<Operation> operations;
  while (query.executeStep()) {
    Operation& operation = operations.emplace_back(Operation{.id = query.Text(2), .key = query.Key()});
    BELAY_ASSIGN_OR_RETURN(operation.bytes,
                           Unseal({"operation", operation.key, operation.id}, query.Text(3)));
  }
  return operations;
}

absl::Status Store::PutOperation(std::string_view id, const ReleaseKey& key, std::string_view bytes) {
  Exec(db_,
       "INSERT INTO operations (ns, name, id, sealed) VALUES (?1, ?2, ?3, ?4) "
       "ON CONFLICT (id) DO UPDATE SET ns = ?1, name = ?2, sealed = ?4",
       key, id, Blob{Seal({"operation", key, std::string(id)}, bytes)});
  return absl::OkStatus();
}

absl::Status Store::DeleteOperation(std::string_view id) {
  Exec(db_, "DELETE FROM operations WHERE id = ?", id);
  return absl::OkStatus();
}

}  // namespace belay::journal
