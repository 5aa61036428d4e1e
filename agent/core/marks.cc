#include "agent/core/marks.h"

#include "agent/core/history.h"

namespace belay::core {
namespace {

// The least wins. Records beside the objects outrank any others, and nobody is ousted by a newcomer.
auto RankForMark(const Release& release, const ReleaseKey& mark) {
  const bool installed = release.IsInstalled();
  // Records that were lost can come back.
  const bool stands = installed || (!release.removal && release.mark() == mark && release.key != mark);
  const Time first = release.revisions.empty() ? Time::max() : release.revisions.front().record.created;
  return std::tuple(!(installed && release.key == mark), !stands, release.mark() != mark, first);
}

}  // namespace

ReleaseKey MarkAskedFor(const Release& release) {
  const Revision* last = release.tracking ? nullptr : LastRevision(release);
  if (last == nullptr || last->record.target_ns.empty()) return release.key;
  return {last->record.target_ns, release.key.name};
}

std::map<ReleaseKey, ReleaseKey> FindMarkOwners(std::span<const std::shared_ptr<const Release>> releases) {
  std::map<ReleaseKey, const Release*> best;
  for (const auto& release : releases) {
    if (ReleaseKey mark = MarkAskedFor(*release); mark != release->key)
      best.emplace(std::move(mark), &*release);
  }
  std::map<ReleaseKey, ReleaseKey> owners;
  if (best.empty()) return owners;
  for (const auto& release : releases) {
    const ReleaseKey mark = MarkAskedFor(*release);
    const Release** leader = release->IsKnown() ? FindOrNull(best, mark) : nullptr;
    if (leader != nullptr && RankForMark(*release, mark) < RankForMark(**leader, mark)) *leader = &*release;
  }
  for (const auto& [mark, release] : best) owners.emplace(mark, release->key);
  return owners;
}

void UpdateMark(Release& release, const LiveData& live) {
  const ReleaseKey asked = MarkAskedFor(release);
  const bool beside = asked == release.key;
  // Until the cluster has been listed, the journal's word stands.
  if (!live.scope && release.other_mark == asked) return;
  if (live.OwnerOf(asked) != release.key && !(beside && release.IsInstalled())) {
    release.other_mark = {"", release.key.name};
  } else if (!beside) {
    release.other_mark = asked;
  } else if (live.scope || release.IsInstalled()) {
    release.other_mark.reset();
  }
}

}  // namespace belay::core
