#include "agent/core/admit.h"

#include "agent/core/admit_data.h"
#include "agent/core/chores.h"
#include "agent/core/classify.h"
#include "agent/core/history.h"
#include "agent/core/holds.h"
#include "agent/core/tracked.h"

namespace belay::core {
namespace {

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

// Helm deletes its first pre-delete hook before it writes the status that would announce the uninstall.
// When an install made that object, and it is not a spent Job or Pod, the release may rely on it.
bool IsStandingFirstHook(const Contents& contents, const Hook& hook) {
  const Hook* first = FindIf(contents.hooks, [](const Hook& h) { return h.Serves("pre-delete"); });
  return first == &hook && !hook.ServesOnlyDelete() && !IsJobOrPod(hook.object.ref);
}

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
  if (!object.allow_delete && IsRemovingByTheWay(snapshot))
    return {.denial = Refuse(release, Reason::kCascade).denial, .unwanted = true};
  if (object.allow_delete || !IsCascading(snapshot) || !IsRemovedInOrder(snapshot)) return {};
  if (!UninstallConsent(snapshot)) {
    const bool named = IsNamedByPermit(snapshot, object.ref) && DataConsent(snapshot, object);
    return named ? Verdict{} : Refuse(release, Reason::kCascade);
  }
  // Delete hooks, operators and the teardown itself must be able to do their part.
  if (IsHandedOver(release) || snapshot.desired.working || IsByUid(request) || !request.cascading) return {};
  return {.denial = Refuse(release, Reason::kOutOfOrder).denial, .repeat = true};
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
  if (FollowsRefusal(snapshot, request.by_belay) &&
      (attempts.TakeRetry(object, snapshot.now) || ((object.mark == release.mark() || request.by_helm) &&
                                                    attempts.TakeObjectDelete(object, snapshot.now)))) {
    return RefuseRestOfUninstall(snapshot);
  }
  if (request.by_helm && object.mark == release.mark() && WasJustLetGo(release, snapshot.now))
    return RefuseRestOfUninstall(snapshot);
  if (request.by_helm) {
    if (Verdict left = AdmitHelmDelete(snapshot, object); !left.allowed()) return left;
  }
  if (breaks_glass) return {};
  const bool guards_data = GuardsData(release.key, snapshot.settings);
  Verdict as_data = guards_data ? AdmitDataDelete(snapshot, live, request) : Verdict{};
  if (as_data.allowed() && !as_data.consent && Needs(release, live, object))
    as_data = AdmitNeeded(snapshot, object);
  if (!as_data.allowed() || as_data.consent)
    return guards_data ? HonourKeepMarks(snapshot, request, std::move(as_data)) : as_data;
  if (!guards_data || (hook != nullptr && ServesWorkInProgress(*hook, release.Status())) || request.orphaning)
    return {};

  const bool slipped_in = object.mark == release.mark() && release.Status() == HelmStatus::kUninstalling &&
                          UninstallSlippedIn(snapshot) &&
                          release.Newest()->record.contents.FindObject(object.ref) != nullptr;
  return slipped_in ? RefuseUninstall(release) : Verdict{};
}

}  // namespace

Verdict AdmitRecordUpdate(const ReleaseSnapshot& snapshot, const LiveObject& before, const Record& written,
                          RefusedUninstalls& attempts, bool by_belay, bool cleans_up) {
  const Release& release = *snapshot.release;
  const Revision* newest = release.Newest();
  // An install with --replace that found no records, because they were set aside, and has now found them
  // back.
  if (release.binding && written.status == HelmStatus::kSuperseded && before.status_label == "deployed" &&
      written.description == "superseded by new release")
    return Refuse(release, Reason::kInstallsOver);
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
  // Only its label changes.
  if (const Revision* known = release.Find(written.revision);
      by_belay && known != nullptr && known != newest && known->record.status == written.status &&
      known->record.set_aside != written.set_aside)
    return {};
  if (same_install && RemovalHolds(snapshot) && !release.removal->let_go) return {};
  if (before.allow_delete) consent = Consent{{Authority::Kind::kRecordAnnotation}};
  if (!consent && cleans_up && same_install && newest->record.uid == before.uid)
    consent = Consent{{Authority::Kind::kFailedInstall}};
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
  // Helm's purge has no precondition, and a let-go must not be counted as the end of an attempt.
  if (request.record.allow_delete || request.by_belay || !FollowsRefusal(snapshot, false)) return {};
  // An uninstall purges only once the objects are gone. Before that, it is an upgrade that prunes its
  // history.
  const Revision* base = snapshot.release->Deployed();
  if (base == nullptr) base = snapshot.release->Newest();
  if (request.objects_stand && base != nullptr && base->record.revision != request.revision) return {};
  if (attempts.TakePurge(snapshot.now)) return RefuseRestOfUninstall(snapshot);
  return {};
}

bool StartsDeleteHook(const Release& release, const ObjectRequest& request) {
  const Hook* hook = FindLiveHook(release, request.object);
  return request.verb == Verb::kCreate && hook != nullptr && hook->ServesDelete();
}

bool Concerns(const Release& release, const LiveData& live, const LiveObject& object) {
  return object.mark == release.mark() || FindLiveHook(release, object) != nullptr ||
         MayBeDeleteHook(release, object) || IsHookOfLetGo(release, object) ||
         TakesGuardedClaims(release, live, object) ||
         (IsDataKind(object.ref) && (OwnsData(release, object) || Needs(release, live, object) ||
                                     !ResourcesLeftIn(release, live, object).empty())) ||
         (IsNamespace(object.ref) && NamespacesWithData(release, live).contains(object.ref.name));
}

Verdict AdmitObject(const ReleaseSnapshot& snapshot, const LiveData& live, const ObjectRequest& request,
                    RefusedUninstalls& attempts) {
  if (request.object.terminating) return {};
  if (!request.marks.tracked) return AdmitMember(snapshot, live, request, attempts);
  Verdict verdict = AdmitLeaving(snapshot, request);
  if (verdict.allowed()) {
    ObjectRequest marked = request;
    if (request.marks.own && !request.marks.recycled) marked.object.mark = snapshot.release->mark();
    verdict = AdmitMember(snapshot, live, marked, attempts);
  }
  if (verdict.denial) {
    verdict.denial->source = snapshot.release->tracking->source.ref;
    verdict.denial->keep_label = snapshot.release->tracking->keep_label;
    verdict.denial->keep_annotation = snapshot.release->tracking->keep_annotation;
  }
  return verdict;
}

}  // namespace belay::core
