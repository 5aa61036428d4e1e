// One connection to the journal's database, which seals every row. Not thread-safe.
#pragma once

#include <SQLiteCpp/Database.h>
#include <SQLiteCpp/Transaction.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <type_traits>

#include "agent/journal/journal.h"

namespace belay::journal {

class Store {
 public:
  // Makes the empty file at `path` a journal.
  static absl::Status Create(const std::filesystem::path& path, const std::string& key);
  // Checks the key, and brings an older schema up to date.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::filesystem::path& path,
                                                     const std::string& key);

  const std::string& id() const { return id_; }

  // Each runs `work(*this)`, which returns a Status or a StatusOr, in one transaction. An error undoes it.
  auto Read(const auto& work) { return Transact(SQLite::TransactionBehavior::DEFERRED, work); }
  auto Write(const auto& work) { return Transact(SQLite::TransactionBehavior::IMMEDIATE, work); }

  // Call the rest only inside Read or Write, which catch SQLite's exceptions.

  // Checks pages and indexes. Damage inside a sealed value shows when that value is read.
  absl::Status CheckStructure();
  // Of every release, body and event, sorted.
  std::vector<ReleaseKey> Keys();
  // Through another connection, since the last call. True at the first.
  bool OthersHaveWritten();

  absl::StatusOr<std::vector<Release>> Releases();
  absl::StatusOr<std::optional<Release>> FindRelease(const ReleaseKey& key);
  // Afterwards the release has only bodies that it names. A stored body is never replaced.
  void PutRelease(const Release& release, const std::vector<Body>& bodies);
  absl::Status Forget(const ReleaseKey& key);
  absl::StatusOr<std::string> ReadBody(const ReleaseKey& key, std::string_view id);

  absl::StatusOr<std::vector<Event>> Events(const ReleaseKey& key);
  absl::StatusOr<std::vector<StoredEvent>> EventsFrom(const ReleaseKey& key, std::int64_t sequence);
  absl::Status AppendEvent(const Event& event);
  void ReplaceEvents(const ReleaseKey& key, const std::vector<Event>& events);

  absl::StatusOr<std::vector<Operation>> Operations();
  absl::Status PutOperation(std::string_view id, const ReleaseKey& key, std::string_view bytes);
  absl::Status DeleteOperation(std::string_view id);

 private:
  struct Row;

  template <typename Work>
  std::invoke_result_t<Work, Store&> Transact(SQLite::TransactionBehavior behavior, const Work& work) try {
    SQLite::Transaction transaction(db_, behavior);
    auto result = work(*this);
    if (result.ok()) transaction.commit();
    return result;
  } catch (const SQLite::Exception& error) {
    return ToStatus(error);
  }

  Store(const std::filesystem::path& path, std::string key);
  static absl::Status ToStatus(const SQLite::Exception& error);
  std::string Seal(const Row& row, std::string_view plaintext) const;
  absl::StatusOr<std::string> Unseal(const Row& row, std::string_view sealed) const;
  template <typename T>
  absl::StatusOr<T> UnsealJson(const Row& row, std::string_view sealed, auto decode) const;
  void PutEvent(std::int64_t sequence, const Event& event);

  SQLite::Database db_;
  std::string key_;
  std::string id_;
  std::optional<std::int64_t> data_version_;
};

}  // namespace belay::journal
