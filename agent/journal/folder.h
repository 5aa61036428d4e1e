// The files in a journal's folder: the database, the key, the lock and scratch space.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "agent/base/files.h"
#include "agent/journal/journal.h"

namespace belay::journal {

struct Folder {
  std::filesystem::path database;
  std::string key;
  Descriptor lock{-1};          // Held by an exclusive opener.
  std::optional<TempDir> copy;  // Holds `database` for a reader of a folder that cannot be written.
};

std::filesystem::path KeyFileOf(const Options& options);
// The key's bytes. DataLoss for a file that is missing, or is not a key.
absl::StatusOr<std::string> ReadKey(const std::filesystem::path& path);

// What a folder has before it is opened.
enum class Contents : std::uint8_t {
  kJournal,
  kNothing,
  kKey,  // Only a key that is kept elsewhere, as before a first start or after the loss of the whole disk.
  kRemains,  // No database, but files that are made only along with one.
};
Contents ContentsOf(const Options& options);

// A new database appears whole or not at all, so an empty file is always damage.
absl::StatusOr<Folder> OpenFolder(const Options& options);

// Lines parked on disk under a key that is never stored. The file has no name, so it goes with the process.
class Spool {
 public:
  static absl::StatusOr<Spool> Create(const std::filesystem::path& dir);

  absl::Status Add(std::string_view line);
  // Call it between the last Add and the first Next.
  absl::Status Rewind();
  // Nothing after the last line.
  absl::StatusOr<std::optional<std::string>> Next();

 private:
  explicit Spool(Descriptor file);

  Descriptor file_;
  std::string key_;
};

}  // namespace belay::journal
