// A command that lists something of one cluster, or with --contexts of many.
#pragma once

#include "agent/cli/connection.h"
#include "agent/cli/flags.h"
#include "agent/cli/terminal.h"

namespace belay::cli {

using Row = std::vector<std::string>;

// What one cluster has answered.
struct Listing {
  std::shared_ptr<const google::protobuf::Message> document;
  std::vector<Row> rows;
  std::string notes;   // Whole lines that go under the table, safe to print.
  std::string notice;  // As Connection::JournalNotice, where the answer depends on the journal.
  Exit exit = Exit::kDone;
};

struct Lister {
  std::string_view what;  // Such as "releases".
  Row header;
  // It may outlive the command, so it captures nothing.
  absl::StatusOr<Listing> (*ask)(Connection&, const Options&) = nullptr;
  bool by_time = false;  // Many clusters' rows are merged in the order of their first cells.
};

// Prints one table, or one document.
Outcome ShowListing(const Options& options, const Lister& lister);

// A line for the top of a command's text. Empty with no notice.
std::string NoticeLine(const std::string& notice);

}  // namespace belay::cli
