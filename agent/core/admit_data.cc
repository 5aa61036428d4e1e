#include "agent/core/admit_data.h"

#include "agent/core/classify.h"
#include "agent/core/failed_install.h"
#include "agent/core/history.h"
#include "agent/core/holds.h"
#include "agent/core/restore.h"
#include "agent/core/teardown.h"

namespace belay::core {
namespace {

// A failed revision that has stood for longer may have gathered data in what it created.
constexpr std::chrono::hours kFreshObjectAge{1};

bool RunsDuring(const Hook& hook, HelmStatus status) {
  const auto serves = [&](HelmStatus during, const std::string& action) {
    return status == during && (hook.Serves("pre-" + action) || hook.Serves("post-" + action));
  };
  return serves(HelmStatus::kPendingInstall, "install") || serves(HelmStatus::kPendingUpgrade, "upgrade") ||
         serves(HelmStatus::kPendingRollback, "rollback");
}

// Such a mark says that the object holds data, however new it is. A chart's own says nothing of that.
bool IsKeptByHand(const Release& release, const LiveObject& object, const ManifestObject* listed) {
  return IsKept(release, object) && (listed == nullptr || !listed->keep);
}

bool CreatedByFailedRevision(const ReleaseSnapshot& snapshot, const LiveObject& object) {
  const Release& release = *snapshot.release;
  const Revision* failed = release.Newest();
  if (failed != nullptr && failed->record.status == HelmStatus::kPendingRollback) {
    if (failed->record.contents.FindObject(object.ref) != nullptr) return false;
    failed = release.Find(failed->record.revision - 1);
  }
  const DataObject* data = release.FindData(object.ref);
  const Revision* good = release.LastGood();
  if (snapshot.stale || failed == nullptr || data == nullptr || !IsListed(data->origin) ||
      data->origin == Origin::kHook || good == nullptr || failed->good ||
      failed->record.status != HelmStatus::kFailed || good->record.revision >= failed->record.revision ||
      good->record.install != failed->record.install) {
    return false;
  }
  if (IsKeptByHand(release, object, failed->record.contents.FindObject(object.ref))) return false;
  // A later install, below restored records, may have made the object. Installs sort by age.
  const auto installed_later = [&](const Revision& r) { return r.record.install > failed->record.install; };
  if (std::ranges::any_of(release.revisions, installed_later)) return false;
  // A failed upgrade leaves its base deployed. Otherwise this one may have run, and been marked failed later.
  if (good != release.Deployed() && !failed->record.description.starts_with("Rollback")) return false;
  // An upgrade that is tried again makes anew what the first try listed and its clean-up deleted.
  const bool added = data->since_revision == failed->record.revision ||
                     (failed->record.contents.FindObject(object.ref) != nullptr &&
                      good->record.contents.FindObject(object.ref) == nullptr);
  // A new StatefulSet or resource can take up claims that are older.
  if (data->takes && data->takes->oldest.value_or(Time::max()) < failed->record.created) return false;
  return added && object.created >= failed->record.created && snapshot.now - object.created < kFreshObjectAge;
}

// Orphaning stops only the garbage collector. An operator may still erase what its resource stands for.
bool OrphansItsData(const Settings& settings, const ObjectRequest& request) {
  const LiveObject& object = request.object;
  if (!request.orphaning || IsStatefulSet(object.ref)) return request.orphaning;
  const auto names_it = [&](const GroupKind& kind) {
    return kind == object.ref.group_kind() || kind.kind == "*";
  };
  const bool by_default =
      settings.default_data_kinds && settings.default_data_kinds->contains(object.ref.group_kind());
  return !IsDataKind(object.ref) && !by_default && std::ranges::none_of(settings.data_kinds, names_it) &&
         !teardown::HasCustomFinalizer(object);
}

bool IsEmptyCrd(const ObjectRequest& request) { return IsCrd(request.object.ref) && request.instances == 0; }

// Whether the hook's object is made to be deleted, or nothing can have been kept in it yet.
bool IsSpentHook(const ReleaseSnapshot& snapshot, const LiveObject& object) {
  const Release& release = *snapshot.release;
  const Hook* hook = FindLiveHook(release, object);
  if (hook == nullptr) return false;
  // An earlier revision may have made the object for another event.
  const auto is_test = [](const std::string& event) { return event.starts_with("test"); };
  if (hook->IsScratch()) return !hook->Serves("test") || std::ranges::any_of(object.hook_events, is_test);
  if (IsKeptByHand(release, object, &hook->object)) return false;
  const Revision* first = release.Find(1);
  const Revision* good = release.LastGood();
  const std::string install = CurrentInstall(release);
  // Whatever belay marked failed may have run.
  const bool never_ran = std::ranges::all_of(release.revisions, [&](const Revision& revision) {
    return revision.record.install != install ||
           (IsPending(revision.record.status) && !IsMarkedForRetry(revision.record)) ||
           revision.record.description.find("failed") != std::string::npos;
  });
  // Installs sort by age, and a later one whose record has gone may have used the object.
  return !snapshot.stale && first != nullptr && first->record.install == install && never_ran &&
         (good == nullptr || good->record.install < install) && object.created >= first->record.created &&
         snapshot.now - object.created < kFreshObjectAge;
}

Verdict RefuseData(const ReleaseSnapshot& snapshot, const LiveObject& object, bool is_data) {
  const Release& release = *snapshot.release;
  Reason reason = is_data ? Reason::kIsData : Reason::kHoldsData;
  if (object.keep || (IsKept(release, object) && UninstallConsent(snapshot))) reason = Reason::kMarkedKeep;
  // It is another release that is being removed, and no permit for this one is on offer.
  if (!is_data && object.mark && object.mark != release.mark() && release.IsInstalled())
    reason = Reason::kStillNeeded;
  return Refuse(release, reason, {{object.ref}});
}

}  // namespace

Verdict Refuse(const Release& release, Reason reason, std::vector<Denial::Object> objects) {
  return {.denial = Denial{reason, release.key, release.level, std::move(objects)}};
}

const Hook* FindLiveHook(const Release& release, const LiveObject& object) {
  const Revision* newest = release.Newest();
  if (newest == nullptr || object.hook_events.empty() || !HasFoothold(release, object.ref.ns)) return nullptr;
  // The name of a hook that has a generateName is made after the webhook has answered.
  return FindIf(newest->record.contents.hooks, [&](const Hook& hook) {
    return SameObject(hook.object.ref, object.ref) &&
           (!object.ref.name.empty() || hook.generate_name == object.generate_name);
  });
}

bool ServesWorkInProgress(const Hook& hook, HelmStatus status) {
  return hook.Serves("test") || RunsDuring(hook, status);
}

Verdict AdmitHelmDelete(const ReleaseSnapshot& snapshot, const LiveObject& object) {
  const Release& release = *snapshot.release;
  if (object.mark && object.mark != release.mark()) {
    Verdict verdict = Refuse(release, Reason::kAdopted, {{object.ref}});
    verdict.denial->owner = object.mark;
    return verdict;
  }
  const bool kept = release.level != Level::kObserved && !object.allow_delete && IsKept(release, object) &&
                    !IsNamedByPermit(snapshot, object.ref);
  if (!kept) return {};
  Verdict verdict = Refuse(release, Reason::kKept, {{object.ref}});
  verdict.denial->kept = KeptClaimsIn(release, object.ref);
  return verdict;
}

Verdict AdmitNeeded(const ReleaseSnapshot& snapshot, const LiveObject& object) {
  if (IsNamedByPermit(snapshot, object.ref)) {
    if (auto consent = DataConsent(snapshot, object)) return {.consent = std::move(consent)};
  }
  if (auto consent = UninstallConsent(snapshot)) return {.consent = std::move(consent)};
  return Refuse(*snapshot.release, Reason::kStillNeeded, {{object.ref}});
}

Verdict AdmitDataDelete(const ReleaseSnapshot& snapshot, const LiveData& live, const ObjectRequest& request) {
  const Release& release = *snapshot.release;
  const LiveObject& object = request.object;
  const Consent harmless{{Authority::Kind::kHarmless}};
  const bool is_data = OwnsData(release, object) || AwaitsAdoption(snapshot, live, object);
  // After a permitted uninstall, anyone may delete the claims that it left.
  const bool only_kept = DataRemoval(snapshot) != nullptr && !IsPlanDone(release);
  const bool holds_data =
      (IsNamespace(object.ref) && NamespacesWithData(release, live).contains(object.ref.name)) ||
      TakesGuardedClaims(release, live, object, only_kept) ||
      (!request.resources_gone && !ResourcesLeftIn(release, live, object).empty());
  // Only records that have just been read show that the release does not have it.
  if (!is_data && !holds_data && object.owners.empty() && HasCopiedMarks(release, object))
    return snapshot.stale ? Refuse(release, Reason::kStillNeeded, {{object.ref}})
                          : Verdict{.consent = harmless};
  if (!is_data && !holds_data) return {};

  const Hook* hook = FindLiveHook(release, object);
  const bool routine =
      (request.recycled && !IsKeptByHand(release, object, hook == nullptr ? nullptr : &hook->object)) ||
      (hook != nullptr && ServesWorkInProgress(*hook, release.Status()) && IsSpentHook(snapshot, object)) ||
      OrphansItsData(snapshot.settings, request) || (request.node_gone && !IsKept(release, object)) ||
      CreatedByFailedRevision(snapshot, object) ||
      (IsEmptyCrd(request) && IsBeingPruned(release, object.ref));
  if (routine) return {.consent = harmless};
  if (auto consent = DataConsent(snapshot, object);
      consent &&
      (consent->authority.kind != Authority::Kind::kFailedInstall || MayCleanUp(release, live, request)))
    return {.consent = std::move(consent)};
  return RefuseData(snapshot, object, is_data);
}

Verdict HonourKeepMarks(const ReleaseSnapshot& snapshot, const ObjectRequest& request, Verdict verdict) {
  const ObjectRef& ref = request.object.ref;
  if ((verdict.allowed() && !verdict.consent) || OrphansItsData(snapshot.settings, request)) return verdict;
  // A plan has followed the owner references, which tell more exactly what goes along.
  const Removal* removal = DataRemoval(snapshot);
  if (removal != nullptr && removal->authority.kind == Authority::Kind::kConfirmedPlan &&
      FindBy(removal->objects, &Sighting::uid, request.object.uid) != nullptr)
    return verdict;
  std::vector<ObjectRef> kept = KeptClaimsIn(*snapshot.release, ref);
  std::erase_if(kept, [&](const ObjectRef& each) { return request.kept.contains(each); });
  kept.insert(kept.end(), request.kept.begin(), request.kept.end());
  if (verdict.allowed()) {
    if (std::ranges::all_of(kept, [&](const ObjectRef& each) { return IsNamedByPermit(snapshot, each); }))
      return verdict;
    verdict = Refuse(*snapshot.release, request.by_helm ? Reason::kKept : Reason::kMarkedKeep, {{ref}});
  }
  verdict.denial->kept = std::move(kept);
  return verdict;
}

std::vector<ObjectRef> Dropped(const Release& release, const Record& next) {
  // An upgrade prunes against the deployed revision when there is one, and a rollback against the newest.
  const Revision* base = next.status == HelmStatus::kPendingUpgrade ? release.Deployed() : nullptr;
  if (base == nullptr) base = release.Newest();
  if (base == nullptr || !IsPending(next.status) || next.status == HelmStatus::kPendingInstall) return {};
  // A restore prunes nothing.
  if (next.status == HelmStatus::kPendingRollback && next.description == kRestoreDescription) return {};

  ObjectSet kept;
  for (const ManifestObject& object : next.contents.objects) kept.Insert(object.ref);
  std::vector<ObjectRef> dropped;
  for (const ManifestObject& object : base->record.contents.objects) {
    if (!kept.Contains(object.ref)) dropped.push_back(object.ref);
  }
  return dropped;
}

std::vector<ObjectRef> Recycled(const Release& release, const Record& next) {
  std::vector<ObjectRef> recycled;
  for (const Hook& hook : next.contents.hooks) {
    const ObjectRef& ref = hook.object.ref;
    const bool deleted = hook.ReplacesObject() || (hook.IsScratch() && !IsCrd(ref));
    if (deleted && RunsDuring(hook, next.status) && (IsDataKind(ref) || release.FindData(ref) != nullptr))
      recycled.push_back(ref);
  }
  return recycled;
}

Verdict AdmitRevision(const ReleaseSnapshot& snapshot, const Record& next,
                      const std::vector<ObjectRequest>& dropped) {
  const Release& release = *snapshot.release;
  if (!GuardsData(release.key, snapshot.settings)) return {};

  const std::vector<ObjectRef> hooks = Recycled(release, next);
  std::vector<Denial::Object> pruned;
  std::vector<Denial::Object> recycled;
  for (const ObjectRequest& request : dropped) {
    const LiveObject& object = request.object;
    const bool is_hook =
        std::ranges::any_of(hooks, [&](const ObjectRef& ref) { return SameObject(ref, object.ref); });
    const bool undoes_failure =
        next.status == HelmStatus::kPendingRollback && CreatedByFailedRevision(snapshot, object);
    // Helm replaces a hook whatever its `keep`.
    const bool harmless =
        is_hook ? IsSpentHook(snapshot, object) : object.keep || IsEmptyCrd(request) || undoes_failure;
    if (!OwnsData(release, object) || harmless || object.allow_delete || object.terminating ||
        DataConsent(snapshot, object))
      continue;
    (is_hook ? recycled : pruned).push_back({object.ref, request.instances});
  }
  if (!recycled.empty()) return Refuse(release, Reason::kRecyclesData, std::move(recycled));
  if (pruned.empty()) return {};
  Verdict verdict = Refuse(release, Reason::kDropsData, pruned);
  for (const Denial::Object& object : pruned) Append(verdict.denial->kept, KeptClaimsIn(release, object.ref));
  return verdict;
}

bool IsBeingPruned(const Release& release, const ObjectRef& ref) {
  return IsPending(release.Status()) && release.Newest()->record.contents.FindObject(ref) == nullptr;
}

}  // namespace belay::core
