// What the agent remembers about its journal's backups through a restart, even with the bucket out of reach.
#pragma once

#include <absl/status/status.h>

#include <filesystem>

#include "agent/model/common.h"

namespace belay::backup {

struct Memo {
  // Why the journal was begun, until it has been restored.
  enum class Loss : std::uint8_t {
    kNone,
    kPossible,  // Only its key was there, as it also is at a first start.
    kCertain,
  };

  std::string journal;  // Its id.
  Time since{};         // When an agent first had it.
  Time last_backup{};
  Loss loss = Loss::kNone;
  bool restored = false;  // From the backup that it was waiting for.

  bool operator==(const Memo&) const = default;
};

// Nothing when `dir` has no readable memo of that journal.
std::optional<Memo> ReadMemo(const std::filesystem::path& dir, const std::string& journal);
absl::Status WriteMemo(const std::filesystem::path& dir, const Memo& memo);

}  // namespace belay::backup
