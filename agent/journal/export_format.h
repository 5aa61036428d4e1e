// The JSON Lines form of a journal: a header, each release with its bodies and events, and a trailer.
#pragma once

#include <absl/status/statusor.h>

#include <iosfwd>

#include "agent/journal/journal.h"

namespace belay::journal {

inline constexpr std::uint64_t kMaxExportBytes = std::uint64_t{8} << 30;

// Call it inside Store::Read.
absl::Status WriteExport(Store& store, const Sink& sink);

// The next line without its ending, or nothing at the end of the input.
using LineSource = std::function<absl::StatusOr<std::optional<std::string>>()>;

// A LineSource's step for a stream. Stops at kMaxExportLineBytes.
absl::StatusOr<std::optional<std::string>> ReadLine(std::istream& input);

// Hands `take` all that the export has for one key, a key at a time. The export is known to be whole only
// once this has returned OK.
using Take = std::function<absl::Status(const ReleaseKey& key, const Change& contents)>;
absl::Status ReadExport(const LineSource& source, const Take& take);

}  // namespace belay::journal
