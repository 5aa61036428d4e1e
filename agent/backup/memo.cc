#include "agent/backup/memo.h"

#include "agent/base/files.h"
#include "agent/base/json.h"

namespace belay::backup {
namespace {

constexpr const char* kMemoFile = "backups.json";
constexpr std::size_t kMaxMemoBytes = 4096;
constexpr std::array<std::string_view, 3> kLossNames = {"none", "possible", "certain"};

}  // namespace

std::optional<Memo> ReadMemo(const std::filesystem::path& dir, const std::string& journal) {
  const json stored = ParseJson(ReadFile(dir / kMemoFile, kMaxMemoBytes).value_or("")).value_or(json());
  const auto loss = std::ranges::find(kLossNames, Text(stored, "/loss"));
  if (Text(stored, "/journal") != journal || loss == kLossNames.end()) return std::nullopt;
  return Memo{journal, TimeAt(stored, "/since"), TimeAt(stored, "/lastBackup"),
              static_cast<Memo::Loss>(loss - kLossNames.begin()), Flag(stored, "/restored")};
}

absl::Status WriteMemo(const std::filesystem::path& dir, const Memo& memo) {
  return WriteFileAtomically(dir / kMemoFile,
                             DumpJson({{"journal", memo.journal},
                                       {"since", FormatTime(memo.since)},
                                       {"lastBackup", FormatTime(memo.last_backup)},
                                       {"loss", kLossNames.at(static_cast<std::size_t>(memo.loss))},
                                       {"restored", memo.restored}}));
}

}  // namespace belay::backup
