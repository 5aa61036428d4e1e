#include "agent/core/left_data.h"

#include "agent/core/classify.h"
#include "agent/core/consent.h"
#include "agent/core/history.h"
#include "agent/core/restore.h"

namespace belay::core {

std::vector<ObjectRef> DataStillGuarded(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  std::vector<ObjectRef> guarded;
  if (!GuardsData(release.key, snapshot.settings)) return guarded;
  const bool all_may_go = DataRemoval(snapshot) != nullptr && !IsPlanDone(release);
  for (const DataObject& data : release.ledger.data) {
    // No watch follows the other kinds, so after a removal they may have gone.
    const bool current = IsClaim(data.ref) || WasLetGo(release);
    if (current && data.existence == Existence::kLive && data.IsGuarded() && (data.keep || !all_may_go))
      guarded.push_back(data.ref);
  }
  return guarded;
}

bool HasTakenUp(const Release& other, std::span<const ObjectRef> objects) {
  return other.tracking && other.HasRecords() && std::ranges::any_of(objects, [&](const ObjectRef& ref) {
           const DataObject* data = other.FindData(ref);
           return data != nullptr && data->MayExist() && !IsCrd(ref);
         });
}

Diagnosis DiagnoseLeftData(const Release& release, const std::vector<ObjectRef>& guarded,
                           const Release* successor) {
  Diagnosis found{WasLetGo(release) ? State::kLetGo : State::kRemoved};
  // What an uninstall has kept is in nobody's way.
  if (guarded.empty() || (successor == nullptr && found.state == State::kRemoved)) return found;
  found.problem = fmt::format("it was {}, and still guards {}", WasLetGo(release) ? "let go" : "removed",
                              NameSome(guarded));
  if (successor == nullptr) return found;
  found.problem += fmt::format(". {} runs that data now, and a permit for it alone cannot remove it",
                               successor->tracking->source.ref);
  if (!release.tracking)
    found.remedy =
        fmt::format("belay let-go {} -n {} --to {}", release.key.name, release.key.ns, successor->key);
  return found;
}

std::optional<Diagnosis> InAnothersTrash(const Release& release,
                                         std::span<const std::shared_ptr<const Release>> all) {
  for (const ObjectRef& ref : release.ledger.missing) {
    if (!IsClaim(ref) || FindInTrash(release, ref) != nullptr) continue;
    for (const auto& other : all) {
      if (other->key.ns != release.key.ns || FindInTrash(*other, ref) == nullptr) continue;
      return Diagnosis{State::kDegraded,
                       fmt::format("it lacks {}; the volume of {} is in the trash of {}",
                                   NameSome(release.ledger.missing), ref, other->key),
                       fmt::format("{} --object pvc/{}/{}", RestoreCommand(other->key), ref.ns, ref.name)};
    }
  }
  return std::nullopt;
}

}  // namespace belay::core
