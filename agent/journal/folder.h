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
  Descriptor lock{-1};  // Held by an exclusive opener.
};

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
