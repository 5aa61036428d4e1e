#include "agent/cli/listing.h"

#include "agent/cli/commands.h"
#include "agent/cli/contexts.h"

namespace belay::cli {

std::string NoticeLine(const std::string& notice) {
  return notice.empty() ? ""
                        : Output(stdout).style()(Color::kYellow, "Note:") + " " + Printable(notice) + "\n\n";
}

Outcome ShowListing(const Options& options, const Lister& lister) {
  if (options.global.spans_contexts()) return ShowAcrossContexts(options, lister);
  BELAY_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options.global));
  BELAY_ASSIGN_OR_RETURN(Listing listing, lister.ask(connection, options));
  const bool has_rows = !listing.rows.empty();
  Table table(lister.header);
  for (Row& row : listing.rows) table.Add(std::move(row));
  const std::string text = NoticeLine(listing.notice) + (has_rows ? table.Take() : "") + listing.notes;
  BELAY_RETURN_IF_ERROR(Show(options, *listing.document, text).status());
  if (!has_rows && listing.notes.empty() && options.global.output.empty()) {
    const std::string& ns = connection.ns();
    Output(stderr).Write(
        fmt::format("No {} found{}.\n", lister.what, ns.empty() ? "" : " in the namespace " + Printable(ns)));
  }
  return listing.exit;
}

}  // namespace belay::cli
