// A backup's name and its bytes: an export in sealed frames. docs/backups.md has the format.
#pragma once

#include "agent/backup/bucket.h"
#include "agent/core/backups.h"

namespace belay::backup {

std::string NameOf(const core::Backup& backup);
// Nothing for a name that NameOf would not give.
std::optional<core::Backup> ParseName(const std::string& name);
// Empty, or up to 63 letters, digits, dashes and underscores.
bool IsLabel(std::string_view text);

// Each frame is bound to the backup's name, to its place, and to whether it is the last.
class Sealer {
 public:
  Sealer(std::string_view journal_key, std::string name, ByteSink sink);

  absl::Status Add(std::string_view plaintext);
  absl::Status Finish();

 private:
  absl::Status Emit();

  const std::string name_;
  const ByteSink sink_;
  const std::string salt_;
  const std::string key_;
  std::string frame_;
  std::int64_t frames_ = 0;
};

// Gives `sink` only bytes that are authentic. They are known to be all only once Finish has returned OK.
// DataLoss for a backup that was cut, altered or renamed, or sealed with another key.
class Unsealer {
 public:
  Unsealer(std::string journal_key, std::string name, ByteSink sink)
      : journal_key_(std::move(journal_key)), name_(std::move(name)), sink_(std::move(sink)) {}

  absl::Status Add(std::string_view sealed);
  absl::Status Finish();

 private:
  absl::Status ReadHeader();
  absl::Status ReadFrame(bool last);

  const std::string journal_key_;
  const std::string name_;
  const ByteSink sink_;
  std::string key_;  // Empty until the header has been read.
  std::string pending_;
  std::int64_t frames_ = 0;
};

}  // namespace belay::backup
