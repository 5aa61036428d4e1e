#include "agent/backup/archive.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"

namespace belay::backup {
namespace {

// In parsing, %Y would take every digit of the date.
constexpr const char* kNameTimeFormat = "%E4Y%m%dT%H%M%SZ";
constexpr std::size_t kMaxLabelBytes = 63;

constexpr std::string_view kMagic = "belay-backup 1\n";
constexpr std::size_t kSaltDigits = 32;
constexpr std::size_t kHeaderBytes = kMagic.size() + kSaltDigits + kSealOverheadBytes;
// The last frame is always shorter, and may be empty.
constexpr std::size_t kFrameBytes = std::size_t{64} << 10;

std::string BackupKey(std::string_view journal_key, std::string_view salt) {
  return DeriveKey(journal_key, fmt::format("{}{}", kMagic, salt));
}

std::string FramePlace(std::string_view name, std::int64_t index, bool last) {
  return fmt::format("{} {} {}", name, index, last ? "last" : "more");
}

// Moves bytes from the front of `from` until `to` has `size`, and says whether it has.
bool FillTo(std::size_t size, std::string& to, std::string_view& from) {
  const std::size_t taken = std::min(from.size(), size - to.size());
  to.append(from.substr(0, taken));
  from.remove_prefix(taken);
  return to.size() == size;
}

}  // namespace

bool IsLabel(std::string_view text) {
  return text.size() <= kMaxLabelBytes &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; });
}

std::string NameOf(const core::Backup& backup) {
  const absl::Time time = absl::FromUnixSeconds(backup.time.time_since_epoch().count());
  return fmt::format("{}/{}.{}.{}{}{}.belay", backup.cluster,
                     absl::FormatTime(kNameTimeFormat, time, absl::UTCTimeZone()), backup.journal,
                     backup.partial ? "partial" : "whole", backup.label.empty() ? "" : ".", backup.label);
}

std::optional<core::Backup> ParseName(const std::string& name) {
  const std::vector<std::string> words = absl::StrSplit(name, absl::ByAnyChar("/."));
  absl::Time time;
  if (words.size() < 5 ||
      !std::ranges::all_of(words, [](const auto& word) { return !word.empty() && IsLabel(word); }) ||
      !absl::ParseTime(kNameTimeFormat, words[1], &time, nullptr))
    return std::nullopt;
  const core::Backup backup{.cluster = words[0],
                            .journal = words[2],
                            .label = words.size() > 5 ? words[4] : "",
                            .time = Time(Seconds(absl::ToUnixSeconds(time))),
                            .partial = words[3] == "partial"};
  return NameOf(backup) == name && absl::ascii_isdigit(words[1].front()) ? std::optional(backup)
                                                                         : std::nullopt;
}

Sealer::Sealer(std::string_view journal_key, std::string name, ByteSink sink)
    : name_(std::move(name)),
      sink_(std::move(sink)),
      salt_(RandomHex(kSaltDigits / 2)),
      key_(BackupKey(journal_key, salt_)) {}

absl::Status Sealer::Add(std::string_view plaintext) {
  while (FillTo(kFrameBytes, frame_, plaintext)) BELAY_RETURN_IF_ERROR(Emit());
  return absl::OkStatus();
}

absl::Status Sealer::Finish() { return Emit(); }

absl::Status Sealer::Emit() {
  // The header's empty seal tells a wrong key from damage further on.
  if (frames_ == 0) BELAY_RETURN_IF_ERROR(sink_(std::string(kMagic) + salt_ + Seal(key_, "", "header")));
  const std::string sealed = Seal(key_, frame_, FramePlace(name_, frames_++, frame_.size() < kFrameBytes));
  frame_.clear();
  return sink_(sealed);
}

absl::Status Unsealer::Add(std::string_view sealed) {
  while (FillTo(key_.empty() ? kHeaderBytes : kFrameBytes + kSealOverheadBytes, pending_, sealed)) {
    BELAY_RETURN_IF_ERROR(key_.empty() ? ReadHeader() : ReadFrame(/*last=*/false));
    pending_.clear();
  }
  return absl::OkStatus();
}

absl::Status Unsealer::Finish() {
  return key_.empty() ? DataLoss("it is cut short") : ReadFrame(/*last=*/true);
}

absl::Status Unsealer::ReadHeader() {
  const std::string_view header = pending_;
  if (!header.starts_with(kMagic)) return DataLoss("it is not a backup in a format that this belay reads");
  std::string key = BackupKey(journal_key_, header.substr(kMagic.size(), kSaltDigits));
  if (!Open(key, header.substr(kMagic.size() + kSaltDigits), "header").ok())
    return DataLoss(
        "it was made with another key than this agent's --journal-key-file, or its header was altered");
  key_ = std::move(key);
  return absl::OkStatus();
}

absl::Status Unsealer::ReadFrame(bool last) {
  const absl::StatusOr<std::string> plaintext = Open(key_, pending_, FramePlace(name_, frames_++, last));
  return plaintext.ok() ? sink_(*plaintext) : DataLoss("it was cut short, altered or renamed");
}

}  // namespace belay::backup
