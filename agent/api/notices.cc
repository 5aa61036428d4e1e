#include "agent/api/notices.h"

#include "agent/backup/backups.h"

namespace belay::api {

std::string LostJournalNotice(const operations::Context& context) {
  if (context.backups == nullptr || !context.backups->report().awaited) return "";
  return "The agent's journal was lost, so it lacks pruned revisions and the Secrets of what is in the "
         "trash. "
         "To bring them back, run: belay journal restore";
}

std::string StatusNotice(const operations::Context& context) {
  std::string lost = LostJournalNotice(context);
  if (!context.in_agent() || context.inventory.enforcing()) return lost;
  return "The guard is off, by break-glass or audit mode, so nothing is refused at any level." +
         (lost.empty() ? "" : " " + lost);
}

}  // namespace belay::api
