#include "agent/backup/download.h"

#include <istream>

#include "agent/backup/archive.h"
#include "agent/base/status.h"
#include "agent/journal/export_format.h"

namespace belay::backup {

absl::StatusOr<std::unique_ptr<Download>> Download::Fetch(const Bucket& bucket, const std::string& name,
                                                          const std::string& journal_key) {
  BELAY_ASSIGN_OR_RETURN(journal::Spool spool, journal::Spool::Create(GetEnv("TMPDIR", "/tmp")));
  Unsealer unsealer(journal_key, name, [&](std::string_view piece) {
    return piece.empty() ? absl::OkStatus() : spool.Add(piece);
  });
  BELAY_RETURN_IF_ERROR(bucket.Get(name, [&](std::string_view bytes) { return unsealer.Add(bytes); }));
  BELAY_RETURN_IF_ERROR(unsealer.Finish());
  auto download = std::make_unique<Download>(std::move(spool));
  BELAY_RETURN_IF_ERROR(download->Check());
  return download;
}

absl::Status Download::Check() {
  BELAY_RETURN_IF_ERROR(spool_.Rewind());
  std::istream input(this);
  const journal::Take count = [this](const ReleaseKey&, const journal::Change& contents) {
    counts_.releases += contents.release ? 1 : 0;
    counts_.revisions += contents.release ? static_cast<int>(contents.release->revisions.size()) : 0;
    counts_.events += static_cast<int>(contents.events.size());
    return absl::OkStatus();
  };
  BELAY_RETURN_IF_ERROR(journal::ReadExport([&] { return journal::ReadLine(input); }, count));
  return spool_.Rewind();
}

// A failed read ends the stream early, and an export without its trailer is refused.
Download::int_type Download::underflow() {
  piece_ = spool_.Next().value_or(std::nullopt).value_or("");
  setg(piece_.data(), piece_.data(), piece_.data() + piece_.size());
  return piece_.empty() ? traits_type::eof() : traits_type::to_int_type(piece_.front());
}

}  // namespace belay::backup
