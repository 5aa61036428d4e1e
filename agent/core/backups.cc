#include "agent/core/backups.h"

#include "agent/model/containers.h"

namespace belay::core {
namespace {

bool IsOfEarlierJournal(const Backup& backup, const Backup& own) {
  return backup.cluster == own.cluster && backup.journal != own.journal;
}

std::optional<Backup> NewestBackupIf(const std::vector<Backup>& stored, const auto& wanted) {
  const auto found = std::find_if(stored.rbegin(), stored.rend(), wanted);
  return found == stored.rend() ? std::nullopt : std::optional(*found);
}

}  // namespace

std::optional<Backup> NewestOwnBackup(const std::vector<Backup>& stored, const Backup& own) {
  return NewestBackupIf(stored, [&](const Backup& each) { return each.SharesJournalWith(own); });
}

std::optional<Backup> BackupToRestore(const std::vector<Backup>& stored, const Backup& own) {
  const auto earlier = [&](const Backup& each) { return IsOfEarlierJournal(each, own); };
  const std::optional<Backup> whole =
      NewestBackupIf(stored, [&](const Backup& each) { return earlier(each) && !each.partial; });
  return whole ? whole : NewestBackupIf(stored, earlier);
}

bool AwaitsRestore(const std::vector<Backup>& stored, const Backup& own) {
  const auto shows_whole = [&](const Backup& each) { return each.SharesJournalWith(own) && !each.partial; };
  return BackupToRestore(stored, own) && std::ranges::none_of(stored, shows_whole);
}

bool MakesWhole(const std::vector<Backup>& stored, const Backup& own, const Backup& restored) {
  const std::optional<Backup> awaited = BackupToRestore(stored, own);
  // An older one will do, since the newest may be damaged.
  if (awaited) return restored.SharesJournalWith(*awaited) && restored.partial == awaited->partial;
  return !restored.SharesJournalWith(own);
}

std::vector<Backup> BackupsPassedOver(const std::vector<Backup>& stored, const Backup& own,
                                      const Backup& restored) {
  std::vector<Backup> passed;
  for (const Backup& each : stored) {
    if (IsOfEarlierJournal(each, own) && !each.SharesJournalWith(restored) && each.time > restored.time &&
        NewestOwnBackup(stored, each) == each)
      passed.push_back(each);
  }
  return passed;
}

std::vector<Backup> BackupsToPrune(const std::vector<Backup>& stored, const Backup& own, int keep) {
  // A cluster that was cloned with its volumes differs from the original only by its label.
  std::vector<Backup> older = Filtered(stored, [&](const Backup& each) {
    return each.SharesJournalWith(own) && each.label == own.label && each.time != own.time;
  });
  older.resize(older.size() - std::min<std::size_t>(older.size(), std::max(keep, 1) - 1));
  return older;
}

}  // namespace belay::core
