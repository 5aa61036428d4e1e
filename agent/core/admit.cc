#include "agent/core/admit.h"

#include "agent/core/chores.h"
#include "agent/core/classify.h"
#include "agent/core/history.h"
#include "agent/core/tracked.h"

namespace belay::core {
namespace {

// A failed revision that has stood for longer may have gathered data in what it created.
constexpr std::chrono::hours kFreshObjectAge{1};

using Reason = Denial::Reason;

Verdict Refuse(const Release& release, Reason reason, std::vector<Denial::Object> objects = {}) {
  return {.denial = Denial{reason, release.key, release.level, std::move(objects)}};
}

Verdict RefuseUninstall(const Release& release) { return Refuse(release, Reason::kUninstall); }
Verdict HoldOffUninstall(const Release& release, bool unwanted = false) {
  return {.denial = Refuse(release, Reason::kHeldOff).denial, .unwanted = unwanted};
}

Verdict RefuseRestOfUninstall(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const bool held_off = TeardownHasPrecedence(snapshot) && release.binding->uninstall_tried &&
                        (release.level == Level::kManaged || UninstallConsent(snapshot));
  return {.denial = Refuse(release, held_off ? Reason::kHeldOff : Reason::kUninstall).denial, .repeat = true};
}

// Whether a request is refused if it belongs to an uninstall whose first write was.
bool FollowsRefusal(const ReleaseSnapshot& snapshot, bool by_belay) {
  return !UninstallConsent(snapshot) || (TeardownHasPrecedence(snapshot) && !by_belay);
}

// An uninstall that got past the status write while the guard was down, and may still be running.
bool UninstallSlippedIn(const ReleaseSnapshot& snapshot) {
  return IsUninstall(snapshot.release->Status()) && !UninstallConsent(snapshot);
}

const Hook* FindLiveHook(const Release& release, const LiveObject& object) {
  const Revision* newest = release.Newest();
  if (newest == nullptr || object.hook_events.empty() || !HasFoothold(release, object.ref.ns)) return nullptr;
  return newest->record.contents.FindHook(object.ref);
}

// Whether `object` could be a delete hook of some record of the release, read or not.
bool MayBeDeleteHook(const Release& release, const LiveObject& object) {
  return release.level != Level::kObserved && !release.tracking && !object.allow_delete &&
         Hook{.events = object.hook_events}.ServesDelete() && HasFoothold(release, object.ref.ns);
}

bool IsHookOfLetGo(const Release& release, const LiveObject& object) {
  if (object.hook_events.empty() || !HasFoothold(release, object.ref.ns)) return false;
  return std::ranges::any_of(HooksLetGo(release),
                             [&](const ObjectRef& hook) { return SameObject(hook, object.ref); });
}

bool RunsDuring(const Hook& hook, HelmStatus status) {
  const auto serves = [&](HelmStatus during, const std::string& action) {
    return status == during && (hook.Serves("pre-" + action) || hook.Serves("post-" + action));
  };
  return serves(HelmStatus::kPendingInstall, "install") || serves(HelmStatus::kPendingUpgrade, "upgrade") ||
         serves(HelmStatus::kPendingRollback, "rollback");
}

// Helm deletes and re-creates such a hook as a matter of course.
bool ServesWorkInProgress(const Hook& hook, HelmStatus status) {
  return hook.Serves("test") || RunsDuring(hook, status);
}

// Helm deletes its first pre-delete hook before it writes the status that would announce the uninstall.
// When an install made that object, and it is not a spent Job or Pod, the release may rely on it.
bool IsStandingFirstHook(const Contents& contents, const Hook& hook) {
  const Hook* first = FindIf(contents.hooks, [](const Hook& h) { return h.Serves("pre-delete"); });
  return first == &hook && !hook.ServesOnlyDelete() && !IsJobOrPod(hook.object.ref);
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
  if (snapshot.stale || failed == nullptr || data == nullptr || !IsListed(data->origin) || good == nullptr ||
      failed->good || failed->record.status != HelmStatus::kFailed ||
      good->record.revision >= failed->record.revision || good->record.install != failed->record.install) {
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
  return added && object.created >= failed->record.created && snapshot.now - object.created < kFreshObjectAge;
}

bool IsEmptyCrd(const ObjectRequest& request) { return IsCrd(request.object.ref) && request.instances == 0; }

Verdict AdmitHook(const ReleaseSnapshot& snapshot, const Hook& hook, const ObjectRequest& request,
                  RefusedUninstalls& attempts) {
  const Release& release = *snapshot.release;
  if (!hook.ServesDelete() || request.by_uid) return {};
  if (FollowsRefusal(snapshot, request.by_belay) && attempts.TakeHookRequest(hook, snapshot.now)) {
    return RefuseRestOfUninstall(snapshot);
  }
  const Record& newest = release.Newest()->record;
  // Helm begins by deleting its first hook, which may be the very one that belay's teardown is running.
  const Intent intent = snapshot.desired.intent;
  if (request.verb == Verb::kDelete && release.binding &&
      newest.description.starts_with(kTeardownDescription) &&
      (intent == Intent::kUnwanted || intent == Intent::kUnknown)) {
    return HoldOffUninstall(release, intent == Intent::kUnwanted);
  }
  if (UninstallConsent(snapshot)) return {};

  if (request.verb == Verb::kCreate) {
    const bool guarded = release.level == Level::kProtected || UninstallSlippedIn(snapshot);
    return guarded && hook.ServesOnlyDelete() ? RefuseUninstall(release) : Verdict{};
  }
  if (request.verb != Verb::kDelete) return {};
  // A waiting Helm 3 would take this for the hook's success.
  if (UninstallSlippedIn(snapshot)) return {.denial = RefuseUninstall(release).denial, .writer_gone = true};
  const bool relied_on =
      IsStandingFirstHook(newest.contents, hook) && !ServesWorkInProgress(hook, newest.status);
  return relied_on ? RefuseUninstall(release) : Verdict{};
}

// Helm runs the hooks of the record that it read, which need not be the newest by now.
Verdict AdmitUnlistedHook(const ReleaseSnapshot& snapshot, const ObjectRequest& request,
                          RefusedUninstalls& attempts) {
  const Release& release = *snapshot.release;
  const ObjectRef& ref = request.object.ref;
  if (request.by_uid) return {};
  const std::optional<Hook> attempted = attempts.FindHook(ref);
  if (attempted && FollowsRefusal(snapshot, request.by_belay) &&
      attempts.TakeHookRequest(*attempted, snapshot.now)) {
    return RefuseRestOfUninstall(snapshot);
  }
  if (request.verb != Verb::kCreate || release.level != Level::kProtected || UninstallConsent(snapshot))
    return {};
  const bool former = std::ranges::any_of(
      FormerDeleteHooks(release), [&](const Hook* hook) { return SameObject(hook->object.ref, ref); });
  // Someone else's delete may have been counted as the attempt's, which then seems to have stopped.
  return former || (attempted && attempted->ServesOnlyDelete()) ? RefuseUninstall(release) : Verdict{};
}

// While a tracked release is leaving: its delete hooks, and the deletes that its engine then sends.
Verdict AdmitLeaving(const ReleaseSnapshot& snapshot, const ObjectRequest& request) {
  const Release& release = *snapshot.release;
  const LiveObject& object = request.object;
  if (!object.owners.empty() || request.verb == Verb::kUpdate) return {};
  if (request.verb == Verb::kCreate) {
    const bool starts_removal =
        request.marks.delete_only || (request.marks.delete_hook && IsLeaving(snapshot));
    const bool held = starts_removal && release.HasRecords() && !UninstallConsent(snapshot);
    return held ? Refuse(release, Reason::kCascade) : Verdict{};
  }
  if (object.allow_delete || !IsCascading(snapshot) || !IsRemovedInOrder(snapshot)) return {};
  if (!UninstallConsent(snapshot)) {
    const bool named = IsNamedByPermit(snapshot, object.ref) && DataConsent(snapshot, object);
    return named ? Verdict{} : Refuse(release, Reason::kCascade);
  }
  // Delete hooks, operators and the teardown itself must be able to do their part.
  if (IsHandedOver(release) || snapshot.desired.working || IsByUid(request) || !request.cascading) return {};
  return {.denial = Refuse(release, Reason::kOutOfOrder).denial, .repeat = true};
}

// Whether the hook's object is made to be deleted, or nothing can have been kept in it yet.
bool IsSpentHook(const ReleaseSnapshot& snapshot, const LiveObject& object) {
  const Release& release = *snapshot.release;
  const Hook* hook = FindLiveHook(release, object);
  if (hook == nullptr) return false;
  if (hook->IsScratch()) return true;
  if (IsKeptByHand(release, object, &hook->object)) return false;
  const Revision* first = release.Find(1);
  const Revision* good = release.LastGood();
  const std::string install = CurrentInstall(release);
  // Whatever belay marked failed may have run.
  const bool never_ran = std::ranges::all_of(release.revisions, [&](const Revision& revision) {
    return revision.record.install != install || IsPending(revision.record.status) ||
           revision.record.description.find("failed") != std::string::npos;
  });
  return !snapshot.stale && first != nullptr && first->record.install == install && never_ran &&
         (good == nullptr || good->record.install != install) && object.created >= first->record.created &&
         snapshot.now - object.created < kFreshObjectAge;
}

// Helm would delete what is no longer the release's to delete.
Verdict AdmitHelmDelete(const ReleaseSnapshot& snapshot, const LiveObject& object) {
  const Release& release = *snapshot.release;
  if (object.mark && object.mark != release.key) {
    Verdict verdict = Refuse(release, Reason::kAdopted, {{object.ref}});
    verdict.denial->owner = object.mark;
    return verdict;
  }
  const bool kept = release.level != Level::kObserved && !object.allow_delete && IsKept(release, object) &&
                    !IsNamedByPermit(snapshot, object.ref);
  return kept ? Refuse(release, Reason::kKept, {{object.ref}}) : Verdict{};
}

// A Namespace or a CRD stays while the release does.
Verdict AdmitNeeded(const ReleaseSnapshot& snapshot, const LiveObject& object) {
  if (IsNamedByPermit(snapshot, object.ref)) {
    if (auto consent = DataConsent(snapshot, object)) return {.consent = std::move(consent)};
  }
  if (auto consent = UninstallConsent(snapshot)) return {.consent = std::move(consent)};
  return Refuse(*snapshot.release, Reason::kStillNeeded, {{object.ref}});
}

Verdict RefuseData(const ReleaseSnapshot& snapshot, const LiveObject& object, bool is_data) {
  const Release& release = *snapshot.release;
  Reason reason = is_data ? Reason::kIsData : Reason::kHoldsData;
  if (object.keep || (IsKept(release, object) && UninstallConsent(snapshot))) reason = Reason::kMarkedKeep;
  // It is another release that is being removed, and no permit for this one is on offer.
  if (!is_data && object.mark && object.mark != release.key && release.IsInstalled())
    reason = Reason::kStillNeeded;
  return Refuse(release, reason, {{object.ref}});
}

Verdict AdmitDataDelete(const ReleaseSnapshot& snapshot, const LiveData& live, const ObjectRequest& request) {
  const Release& release = *snapshot.release;
  const LiveObject& object = request.object;
  const Consent harmless{{Authority::Kind::kHarmless}};
  const bool is_data = OwnsData(release, object) || AwaitsAdoption(snapshot, live, object);
  // Only records that have just been read show that the release does not have it.
  if (!is_data && object.owners.empty() && HasCopiedMarks(release, object))
    return snapshot.stale ? Refuse(release, Reason::kStillNeeded, {{object.ref}})
                          : Verdict{.consent = harmless};
  if (!is_data && !(IsNamespace(object.ref) && NamespacesWithData(release, live).contains(object.ref.name)))
    return {};

  const Hook* hook = FindLiveHook(release, object);
  const bool routine =
      (request.recycled && !IsKeptByHand(release, object, hook == nullptr ? nullptr : &hook->object)) ||
      (hook != nullptr && ServesWorkInProgress(*hook, release.Status()) && IsSpentHook(snapshot, object)) ||
      (request.orphaning && !IsDataKind(object.ref)) || (request.node_gone && !IsKept(release, object)) ||
      CreatedByFailedRevision(snapshot, object) ||
      (IsEmptyCrd(request) && IsBeingPruned(release, object.ref));
  if (routine) return {.consent = harmless};
  if (auto consent = DataConsent(snapshot, object)) return {.consent = std::move(consent)};
  return RefuseData(snapshot, object, is_data);
}

Verdict AdmitMember(const ReleaseSnapshot& snapshot, const LiveData& live, const ObjectRequest& request,
                    RefusedUninstalls& attempts) {
  const Release& release = *snapshot.release;
  const LiveObject& object = request.object;
  if (request.verb == Verb::kCreate && IsHookOfLetGo(release, object) && !UninstallConsent(snapshot))
    return RefuseUninstall(release);
  const Hook* hook = FindLiveHook(release, object);
  const bool breaks_glass = object.allow_delete && request.verb == Verb::kDelete;
  Verdict as_hook;
  if (hook != nullptr && !breaks_glass) as_hook = AdmitHook(snapshot, *hook, request, attempts);
  if (hook == nullptr && MayBeDeleteHook(release, object))
    as_hook = AdmitUnlistedHook(snapshot, request, attempts);
  if (!as_hook.allowed() || request.verb != Verb::kDelete) return as_hook;

  // Comes before break-glass: the annotation allows deleting one object, and this is an uninstall.
  if ((object.mark == release.key || request.by_helm) && FollowsRefusal(snapshot, request.by_belay) &&
      attempts.TakeObjectDelete(object.ref, snapshot.now)) {
    return RefuseRestOfUninstall(snapshot);
  }
  if (request.by_helm) {
    if (Verdict left = AdmitHelmDelete(snapshot, object); !left.allowed()) return left;
  }
  if (breaks_glass) return {};
  const bool guards_data = GuardsData(release.key, snapshot.settings);
  if (Verdict as_data = guards_data ? AdmitDataDelete(snapshot, live, request) : Verdict{};
      !as_data.allowed() || as_data.consent)
    return as_data;
  if (Needs(release, live, object)) return AdmitNeeded(snapshot, object);
  if (!guards_data || (hook != nullptr && ServesWorkInProgress(*hook, release.Status())) || request.orphaning)
    return {};

  const bool slipped_in = object.mark == release.key && release.Status() == HelmStatus::kUninstalling &&
                          UninstallSlippedIn(snapshot) &&
                          release.Newest()->record.contents.FindObject(object.ref) != nullptr;
  return slipped_in ? RefuseUninstall(release) : Verdict{};
}

}  // namespace

Verdict AdmitRecordUpdate(const ReleaseSnapshot& snapshot, const LiveObject& before, const Record& written,
                          RefusedUninstalls& attempts, bool by_belay) {
  const Release& release = *snapshot.release;
  const Revision* newest = release.Newest();
  if (!IsUninstall(written.status)) {
    // An upgrade or a rollback supersedes too, but under a pending revision of its own.
    const Revision* deployed = release.Deployed();
    const bool ends_attempt = written.status == HelmStatus::kSuperseded && deployed != nullptr &&
                              deployed->record.revision == written.revision &&
                              (!IsPending(newest->record.status) || newest->writer_gone) &&
                              attempts.TakeSupersede(snapshot.now);
    return ends_attempt ? RefuseRestOfUninstall(snapshot) : Verdict{};
  }

  const bool unwanted = snapshot.desired.intent == Intent::kUnwanted;
  // Consent is for one install. A record of another shows that the watch is behind, or that Helm is.
  const bool same_install = release.level == Level::kObserved || written.install == CurrentInstall(release);
  std::optional<Consent> consent = same_install ? UninstallConsent(snapshot) : std::nullopt;
  if (consent && unwanted && TeardownHasPrecedence(snapshot) && !by_belay && !before.allow_delete) {
    attempts.StatusRefused(written, snapshot.now);
    return HoldOffUninstall(release, unwanted);
  }
  if (same_install && RemovalHolds(snapshot) && !release.removal->let_go) return {};
  if (before.allow_delete) consent = Consent{{Authority::Kind::kRecordAnnotation}};
  if (consent) return {.consent = std::move(consent), .begins_removal = true};

  attempts.StatusRefused(written, snapshot.now);
  Verdict verdict = RefuseUninstall(release);
  // An uninstall says nothing of the writer of a record that has overtaken or replaced the one that it read.
  verdict.writer_gone = same_install && newest != nullptr && newest->record.uid == before.uid;
  verdict.unwanted = unwanted;
  return verdict;
}

Verdict AdmitRecordDelete(const ReleaseSnapshot& snapshot, const RecordDelete& request,
                          RefusedUninstalls& attempts) {
  if (request.record.allow_delete || !FollowsRefusal(snapshot, request.by_belay)) return {};
  // An uninstall purges only once the objects are gone. Before that, it is an upgrade that prunes its
  // history.
  const Revision* base = snapshot.release->Deployed();
  if (base == nullptr) base = snapshot.release->Newest();
  if (request.objects_stand && base != nullptr && base->record.revision != request.revision) return {};
  if (attempts.TakePurge(snapshot.now)) return RefuseRestOfUninstall(snapshot);
  return {};
}

std::vector<ObjectRef> Dropped(const Release& release, const Record& next) {
  // An upgrade prunes against the deployed revision when there is one, and a rollback against the newest.
  const Revision* base = next.status == HelmStatus::kPendingUpgrade ? release.Deployed() : nullptr;
  if (base == nullptr) base = release.Newest();
  if (base == nullptr || !IsPending(next.status) || next.status == HelmStatus::kPendingInstall) return {};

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
  return pruned.empty() ? Verdict{} : Refuse(release, Reason::kDropsData, std::move(pruned));
}

bool IsBeingPruned(const Release& release, const ObjectRef& ref) {
  return IsPending(release.Status()) && release.Newest()->record.contents.FindObject(ref) == nullptr;
}

bool StartsDeleteHook(const Release& release, const ObjectRequest& request) {
  const Hook* hook = FindLiveHook(release, request.object);
  return request.verb == Verb::kCreate && hook != nullptr && hook->ServesDelete();
}

bool Concerns(const Release& release, const LiveData& live, const LiveObject& object) {
  return object.mark == release.key || FindLiveHook(release, object) != nullptr ||
         MayBeDeleteHook(release, object) || IsHookOfLetGo(release, object) ||
         (IsDataKind(object.ref) && (OwnsData(release, object) || Needs(release, live, object))) ||
         (IsNamespace(object.ref) && NamespacesWithData(release, live).contains(object.ref.name));
}

Verdict AdmitObject(const ReleaseSnapshot& snapshot, const LiveData& live, const ObjectRequest& request,
                    RefusedUninstalls& attempts) {
  if (request.object.terminating) return {};
  if (!request.marks.tracked) return AdmitMember(snapshot, live, request, attempts);
  Verdict verdict = AdmitLeaving(snapshot, request);
  if (verdict.allowed()) {
    ObjectRequest marked = request;
    if (request.marks.own && !request.marks.recycled) marked.object.mark = snapshot.release->key;
    verdict = AdmitMember(snapshot, live, marked, attempts);
  }
  if (verdict.denial) verdict.denial->source = snapshot.release->tracking->source.ref;
  return verdict;
}

}  // namespace belay::core
