// A backup that has been fetched and found whole, as a stream of its export.
#pragma once

#include <streambuf>

#include "agent/backup/bucket.h"
#include "agent/journal/folder.h"

namespace belay::backup {

// It waits in the temporary folder, encrypted and with no name: an import holds up every other writer, so it
// must not wait for the network.
class Download : public std::streambuf {
 public:
  static absl::StatusOr<std::unique_ptr<Download>> Fetch(const Bucket& bucket, const std::string& name,
                                                         const std::string& journal_key);
  explicit Download(journal::Spool spool) : spool_(std::move(spool)) {}

  // Of all that it holds.
  const journal::VerifyReport& counts() const { return counts_; }

 private:
  // Reads it as an import would, and goes back to its start.
  absl::Status Check();
  int_type underflow() override;

  journal::Spool spool_;
  std::string piece_;
  journal::VerifyReport counts_;
};

}  // namespace belay::backup
