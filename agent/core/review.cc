// Takes an AdmissionReview to its answer: reads what the verdict needs while there is time, journals the
// consent that it uses, and has the admission policy follow. admit.cc has the verdicts themselves.
#include "agent/core/chores.h"
#include "agent/core/classify.h"
#include "agent/core/failed_install.h"
#include "agent/core/holds.h"
#include "agent/core/ledger.h"
#include "agent/core/tracked.h"
#include "agent/core/transition.h"

namespace belay::core {
namespace {

constexpr Milliseconds kLongestReads{5000};
// Any one of them that exists tells a prune of history from a purge.
constexpr std::size_t kObjectsSampled = 16;
// For the API server to carry out a delete that has been allowed.
constexpr Milliseconds kTimeToDelete{1000};

class Reviewer {
 public:
  Reviewer(Transition& t, Id id, PendingReview& pending)
      : t_(t), id_(id), pending_(pending), review_(pending.review) {}

  // Returns whether the answer is ready.
  bool Advance() {
    const bool is_new = pending_.stage == Stage::kNew;
    if (is_new) Begin();
    const bool late = !is_new && pending_.answer_timer == 0;
    if (!is_new && pending_.stage == Stage::kReading && pending_.reads_timer == 0) {
      pending_.out_of_time = true;
      pending_.tasks = 0;
    }
    if (pending_.stage == Stage::kReading && Gather()) Conclude();
    if (pending_.stage == Stage::kRecording && (late || IsIdle())) Recorded();
    if (pending_.stage == Stage::kSettling && (late || IsIdle())) return true;
    if (is_new) {
      pending_.reads_timer = t_.SetTimer(TimeToRead());
      pending_.answer_timer = t_.SetTimer(review_.time_left);
    }
    return false;
  }

 private:
  using Stage = PendingReview::Stage;

  template <typename Request>
  const Request* As() const {
    return std::get_if<Request>(&review_.request);
  }
  const ObjectRequest* Object() const {
    return As<review::ChangeObject>() == nullptr ? nullptr : &As<review::ChangeObject>()->request;
  }
  const StoredRecord* Before() const {
    if (const auto* update = As<review::UpdateRecord>()) return &update->before;
    return As<review::DeleteRecord>() == nullptr ? nullptr : &As<review::DeleteRecord>()->before;
  }
  bool Uninstalls() const {
    return As<review::UpdateRecord>() != nullptr && IsUninstall(As<review::UpdateRecord>()->written.status);
  }
  bool Counts() const { return !review_.dry_run && t_.state.cluster->enforcing; }
  bool IsIdle() const { return pending_.tasks == 0 && t_.state.journal.ended >= pending_.awaited.journal; }
  Milliseconds TimeToRead() const { return std::min(review_.time_left * 2 / 3, kLongestReads); }

  // Reading.

  void Begin() {
    pending_.stage = Stage::kReading;
    pending_.arrived = t_.now;
    const Release& release = t_.release();
    if (review_.phase == Review::Phase::kPass) return PassPolicy();
    if (const auto* create = As<review::CreateRecord>()) {
      // The revision before it may have ended a moment ago.
      const Revision* base = release.Newest();
      const bool behind = base == nullptr || base->record.revision != create->next.revision - 1 ||
                          IsPending(base->record.status);
      if (behind && create->next.revision != 1) pending_.awaited.source = t_.state.source.Want();
    } else if (const StoredRecord* before = Before()) {
      if (!HasRecord(release, before->object)) pending_.awaited.source = t_.state.source.Want();
      if (Uninstalls() && !review_.by_belay && TeardownHasPrecedence(t_.Snapshot())) ReadAfresh();
    } else if (StartsDeleteHook(release, *Object())) {
      ReadAfresh();
    } else if (Object()->marks.tracked && NeedsFreshIntent(t_.Snapshot(), *Object())) {
      // A cascade's first delete can come before the watch has shown that the engine's object is being
      // deleted.
      pending_.awaited.engine = t_.state.engine.Want();
    }
    ReadObjects();
  }

  void ReadAfresh() {
    pending_.afresh = true;
    const int engine = pending_.awaited.engine;
    pending_.awaited = t_.WantRelease();
    pending_.awaited.engine = engine;
  }

  std::vector<ObjectRef> ObjectsNeeded() const {
    const Release& release = t_.release();
    std::vector<ObjectRef> refs;
    if (const auto* create = As<review::CreateRecord>()) {
      refs = Filtered(Dropped(release, create->next), [&](const ObjectRef& ref) {
        return IsDataKind(ref) || IsWebhookConfiguration(ref) || release.FindData(ref) != nullptr;
      });
      Append(refs, Filtered(Recycled(release, create->next),
                            [&](const ObjectRef& ref) { return !Contains(refs, ref); }));
    } else if (As<review::DeleteRecord>() != nullptr && release.Newest() != nullptr) {
      for (const ManifestObject& object : release.Newest()->record.contents.objects) {
        if (refs.size() < kObjectsSampled && t_.state.attempts.Awaits(object.ref)) refs.push_back(object.ref);
      }
    } else if (Uninstalls() && pending_.afresh && release.level != Level::kObserved) {
      refs = ObjectsOfFailedInstall(release, t_.now).value_or(refs);
    } else if (Object() != nullptr) {
      const LiveObject& object = Object()->object;
      const bool cleans_up =
          release.removal && release.removal->authority.kind == Authority::Kind::kFailedInstall;
      if (IsCrd(object.ref) ? cleans_up || IsBeingPruned(release, object.ref)
                            : pending_.afresh && MayBeTiedToNode(object))
        refs.push_back(object.ref);
      if (pending_.afresh) Append(refs, ResourcesIn(release, *t_.state.cluster->live, object));
      const DataObject* claim =
          pending_.afresh && IsClaim(object.ref) ? release.FindData(object.ref) : nullptr;
      if (claim != nullptr && claim->uid == object.uid && !claim->volume.empty())
        refs.push_back({"", "PersistentVolume", "", claim->volume});
    }
    return refs;
  }

  bool MayBeTiedToNode(const LiveObject& object) const {
    const DataObject* data = IsClaim(object.ref) ? t_.release().FindData(object.ref) : nullptr;
    return object.claim || !object.selected_node.empty() || (data != nullptr && !data->volume.empty());
  }

  // Some clusters run the namespace controller under a name of their own, so its work is told by the
  // Namespace.
  std::optional<ObjectRef> NamespaceToCheck() const {
    const ObjectRequest* request = Object();
    if (!pending_.afresh || request == nullptr || request->verb != Verb::kDelete ||
        request->object.ref.ns.empty())
      return std::nullopt;
    return ObjectRef{"", "Namespace", "", request->object.ref.ns};
  }

  bool IsInDeletedNamespace() const {
    const std::optional<ObjectRef> ns = NamespaceToCheck();
    const ObjectReading* read = ns ? FindOrNull(pending_.objects, *ns) : nullptr;
    return read != nullptr && read->ok() && read->value() && read->value()->object.terminating;
  }

  void ReadObjects() {
    std::vector<ObjectRef> refs = ObjectsNeeded();
    if (const std::optional<ObjectRef> ns = NamespaceToCheck()) refs.push_back(*ns);
    std::erase_if(
        refs, [&](const ObjectRef& ref) { return !pending_.objects.emplace(ref, ObjectReading()).second; });
    if (refs.empty() || pending_.out_of_time) return;
    ++pending_.tasks;
    t_.effects.emplace_back(effect::ReadObjects{id_, std::move(refs), TimeToRead()});
  }

  // Returns whether all has been read that can be.
  bool Gather() {
    if (!pending_.out_of_time && (pending_.tasks > 0 || !t_.HasEnded(pending_.awaited))) return false;
    const StoredRecord* before = Before();
    const auto uid = [](const Revision& known) { return known.record.uid; };
    const bool unknown = before != nullptr && before->reading &&
                         FindBy(t_.release().revisions, uid, before->object.uid) == nullptr;
    // What could not be read in time, the request itself shows.
    if (unknown && !pending_.folded && t_.Snapshot(pending_.awaited).stale) {
      pending_.folded = true;
      t_.Fold(*before->reading);
      if (!t_.state.classified) return false;
    }
    ReadObjects();
    return pending_.out_of_time ||
           (pending_.tasks == 0 && (!pending_.afresh || t_.AwaitFresh(pending_.awaited)));
  }

  // Judging.

  // A removal must be on record before it happens, so nobody's word counts while the journal is failing.
  bool IsJournalFailing() const { return t_.state.cluster->journal_failing || t_.state.commit.failing; }

  ReleaseSnapshot Snapshot() const {
    ReleaseSnapshot snapshot = t_.Snapshot(pending_.awaited);
    const auto* change = As<review::ChangeObject>();
    if (change != nullptr && change->presumed && !snapshot.release->tracking)
      snapshot.release = change->presumed;
    if (IsJournalFailing() || pending_.unrecorded) {
      snapshot.permits.clear();
      snapshot.desired.intent = Intent::kUnknown;
    }
    return snapshot;
  }

  // What could not be read counts as the release's data.
  std::vector<ObjectRequest> ExistingObjects() const {
    std::vector<ObjectRequest> existing;
    for (const ObjectRef& ref : ObjectsNeeded()) {
      const ObjectReading* read = FindOrNull(pending_.objects, ref);
      if (read == nullptr || !read->ok()) {
        existing.push_back({.object = {.ref = ref, .mark = t_.release().mark()}});
      } else if (const std::optional<ObjectRequest>& object = read->value()) {
        existing.push_back(*object);
      }
    }
    return existing;
  }

  // The data that an uninstall may delete as the clean-up of a failed install, if it is one.
  std::optional<std::vector<Sighting>> CleanUp(const ReleaseSnapshot& snapshot) const {
    if (!Uninstalls() || !pending_.afresh || pending_.out_of_time || pending_.unrecorded ||
        IsJournalFailing() || snapshot.release->level == Level::kObserved)
      return std::nullopt;
    return CleanUpOf(snapshot, *t_.state.cluster->live, t_.state.cluster->has_trash, ExistingObjects());
  }

  bool IsByHelm() const {
    return Object() != nullptr && Object()->verb == Verb::kDelete && !review_.by_belay && !review_.dry_run &&
           (t_.state.runs.Deletes(review_.user, Object()->object.ref) || IsByHeldEngine());
  }

  // No webhook sees the write that begins an uninstall once the record has gone.
  bool IsByHeldEngine() const {
    const Release& release = t_.release();
    return WasJustLetGo(release, t_.now) && WasLetGoWhileHeld(release) &&
           release.binding->refused->who == review_.user && EverListed(release, Object()->object.ref);
  }

  Verdict Judge(const ReleaseSnapshot& snapshot, RefusedUninstalls& attempts) const {
    if (const auto* create = As<review::CreateRecord>()) {
      Verdict verdict = AdmitRevision(snapshot, create->next, ExistingObjects());
      if (verdict.allowed()) attempts.YieldToPrune(Dropped(*snapshot.release, create->next));
      return verdict;
    }
    if (const auto* update = As<review::UpdateRecord>())
      return AdmitRecordUpdate(snapshot, update->before.object, update->written, attempts, review_.by_belay,
                               CleanUp(snapshot).has_value());
    if (review_.by_controller || IsInDeletedNamespace()) return {};
    if (const StoredRecord* before = Before()) {
      const bool stand = std::ranges::any_of(ExistingObjects(), [&](const ObjectRequest& read) {
        return !read.object.uid.empty() && read.object.mark == t_.release().mark() &&
               !read.object.terminating;
      });
      return AdmitRecordDelete(snapshot, {before->object, before->revision, stand, review_.by_belay},
                               attempts);
    }
    ObjectRequest request = *Object();
    request.marks.tracked &= snapshot.release->tracking.has_value();
    request.by_helm = IsByHelm();
    request.recycled = t_.state.runs.Recycles(request.object.uid);
    request.resources_gone = pending_.afresh;
    for (const ObjectRequest& read : ExistingObjects()) {
      if (read.object.ref == request.object.ref) {
        request.instances = read.instances;
        request.node_gone = read.node_gone && read.object.uid == request.object.uid;
      } else if (IsVolume(read.object.ref)) {
        if (read.object.keep && !read.retained) request.kept.insert(read.object.ref);
      } else if (const DataObject* inside = t_.release().FindData(read.object.ref)) {
        const bool unread = read.object.uid.empty();
        if (!unread && read.object.uid != inside->uid) continue;
        if (IsLeftResource(t_.release(), *inside)) request.resources_gone = false;
        if (read.object.terminating) continue;
        if (unread ? inside->read_keep : read.object.keep) request.kept.insert(inside->ref);
        for (const ObjectRef& claim : KeptClaimsIn(t_.release(), inside->ref)) request.kept.insert(claim);
      }
    }
    return AdmitObject(snapshot, *t_.state.cluster->live, request, attempts);
  }

  void Conclude() {
    const ReleaseSnapshot snapshot = Snapshot();
    // An attempt's later requests are refused from memory, so they can be counted in place.
    const bool in_place = Counts() && Object() != nullptr;
    RefusedUninstalls copy = in_place ? RefusedUninstalls() : t_.state.attempts;
    const Verdict verdict = Judge(snapshot, in_place ? t_.state.attempts : copy);
    if (!verdict.StandsFromMemory() && !pending_.afresh) {
      ReadAfresh();
      ReadObjects();
      if (pending_.out_of_time) Conclude();
      return;
    }
    if (Counts() && !in_place) t_.state.attempts = std::move(copy);
    if (!review_.dry_run && !review_.by_belay) FollowHelm(verdict);
    verdict.denial ? Deny(verdict) : Allow(snapshot, verdict);
  }

  void FollowHelm(const Verdict& verdict) {
    HelmRuns& runs = t_.state.runs;
    if (const auto* create = As<review::CreateRecord>(); create != nullptr && verdict.allowed()) {
      std::set<std::string> recycled;
      for (const ObjectRequest& read : ExistingObjects()) {
        if (create->next.contents.FindHook(read.object.ref) != nullptr) recycled.insert(read.object.uid);
      }
      runs.Begin(review_.user, create->next, Dropped(t_.release(), create->next), std::move(recycled),
                 t_.now);
    } else if (Uninstalls()) {
      // Helm goes on to its deletes whether or not this write is refused.
      const auto& written = As<review::UpdateRecord>()->written;
      std::vector<ObjectRef> deletes;
      for (const ManifestObject& object : written.contents.objects) {
        if (!object.keep && written.status == HelmStatus::kUninstalling) deletes.push_back(object.ref);
      }
      runs.Begin(review_.user, written, deletes, {}, t_.now);
    } else if (IsByHelm() && (verdict.denial || review_.phase != Review::Phase::kJudge)) {
      runs.Deleted(review_.user, Object()->object.ref);
    }
  }

  // What follows.

  void Deny(const Verdict& verdict) {
    effect::Answer& answer = pending_.answer;
    answer = {.denial = verdict.denial, .is_new = !review_.dry_run && !verdict.repeat};
    answer.denial->audited = !t_.state.cluster->enforcing;
    answer.denial->journal_failing = IsJournalFailing();
    answer.warn = !verdict.repeat && IsSwallowed();
    pending_.stage = Stage::kSettling;
    pending_.awaited.journal = 0;
    std::map<std::string, Time>& users = t_.state.refused_users;
    // An attempt that the policy stops at its hook sends no delete, and a hold would outlast an agent that
    // dies.
    const Hook* hook = RunningHook();
    const Revision* newest = t_.release().Newest();
    const bool of_newest =
        hook != nullptr && newest != nullptr && newest->record.revision == Before()->revision;
    const Hook* stored = of_newest ? newest->record.contents.FindHook(hook->object.ref) : nullptr;
    // An earlier attempt may have left the hook Running, and then it says nothing of this one.
    const bool stopped = t_.release().level == Level::kProtected && stored != nullptr &&
                         hook->ServesOnlyDelete() && stored->phase != "Running";
    if (Counts() && ((Uninstalls() && !stopped) || (verdict.repeat && users.contains(review_.user))))
      users[review_.user] = t_.now;
    if (!answer.is_new) return;
    if (Object() != nullptr && Object()->object.keep) NoteKept(Object()->object);

    const int revision = newest == nullptr ? 0 : newest->record.revision;
    t_.Note({.revision = revision,
             .kind = event_kind::kRefusal,
             .who = review_.user,
             .what = (Counts() ? "refused to " : event_text::kAudited) + ActionOf(*answer.denial),
             .why = GroundsOf(*answer.denial)});
    if (Counts() && verdict.writer_gone) t_.NoteWriterGone(revision);
    if (Counts() && t_.release().binding) {
      Release next = t_.release();
      next.binding->uninstall_tried |= verdict.unwanted;
      NoteRefusal(next, *answer.denial, review_.user, t_.now);
      t_.Update(std::move(next));
    }
    // Helm carries on regardless and sends its deletes all at once, so the policy must be ready to refuse
    // them.
    if (Uninstalls())
      Counts() ? Await(effect::SettlePolicy{id_}) : Authorize({Authority::Kind::kNotEnforcing});
  }

  // An uninstall that leaves it is the last time that anything reads it.
  void NoteKept(const LiveObject& object) {
    const DataObject* data = IsDataKind(object.ref) ? nullptr : t_.release().FindData(object.ref);
    if (data == nullptr || data->read_keep || data->uid != object.uid) return;
    Release next = t_.release();
    next.ledger.data[data - t_.release().ledger.data.data()].read_keep = true;
    t_.Update(std::move(next));
  }

  // Helm reports a hook that it cannot run, but neither its status write nor, in Helm 3, a failed delete.
  bool IsSwallowed() const {
    if (Object() != nullptr) {
      const Denial& denial = *pending_.answer.denial;
      const bool for_other_helm = Object()->object.mark && Object()->object.mark != t_.release().mark();
      return for_other_helm || denial.leaves_object() || IsBeingPruned(t_.release(), Object()->object.ref);
    }
    return Uninstalls() && RunningHook() == nullptr;
  }

  // The pre-delete hook that an uninstall is about to create.
  const Hook* RunningHook() const {
    if (!Uninstalls()) return nullptr;
    const std::vector<Hook>& hooks = As<review::UpdateRecord>()->written.contents.hooks;
    return FindIf(hooks,
                  [](const Hook& hook) { return hook.Serves("pre-delete") && hook.phase == "Running"; });
  }

  void Allow(const ReleaseSnapshot& snapshot, const Verdict& verdict) {
    if (review_.dry_run || review_.phase == Review::Phase::kJudge) {
      pending_.stage = Stage::kSettling;
      return;
    }
    if (pending_.unrecorded) return PassPolicy();
    pending_.stage = Stage::kRecording;
    pending_.consent = verdict.consent;
    if (verdict.begins_removal) Authorize(verdict.consent->authority);
    // The journal has a record before it goes.
    if (As<review::DeleteRecord>() != nullptr) pending_.awaited.journal = t_.WantJournal();
    const ObjectRequest* request = Object();
    if (request == nullptr || request->verb != Verb::kDelete || request->object.terminating) return;

    const Release& release = *snapshot.release;
    const LiveObject& object = request->object;
    const auto removal = [&](std::string why) {
      const std::string what = "delete " + ToString(object.ref);
      return Event{{}, release.key, 0, event_kind::kRemoval, review_.user, what, std::move(why)};
    };
    if (object.allow_delete &&
        (request->marks.tracked || Concerns(release, *t_.state.cluster->live, object))) {
      t_.Note(removal("the annotation belay.dev/allow-delete"));
      pending_.awaited.journal = t_.WantJournal();
    }
    NoteGoing(object);
    if (verdict.consent && verdict.consent->uses_permit())
      Record(removal(ToString(verdict.consent->authority)));
    if (IsNamespace(object.ref) && object.ref.name == release.key.ns && release.HasRecords() &&
        !release.removal && !release.tracking) {
      Authorize({Authority::Kind::kNamespaceDeleted});
    }
  }

  void NoteGoing(const LiveObject& object) {
    const Release& release = t_.release();
    if (release.removal) return;
    if (object.mark == release.mark()) {
      Suspect(t_, object.ref);
      Retry& pause = t_.state.check.retry;
      if (!t_.state.check.suspects.empty()) pause.timer = t_.SetTimer(kTimeToDelete);
    }
    const DataObject* data = release.FindData(object.ref);
    if (data == nullptr || data->may_go || data->uid != object.uid) return;
    Release next = release;
    next.ledger.data[data - release.ledger.data.data()].may_go = true;
    t_.Update(std::move(next));
  }

  void Recorded() {
    pending_.unrecorded |= std::exchange(pending_.tasks, 0) > 0;
    pending_.awaited.journal = 0;
    // Judged again without that consent.
    if (pending_.unrecorded) {
      pending_.out_of_time = true;
      return Conclude();
    }
    const std::optional<Consent>& consent = pending_.consent;
    if (consent && consent->uses_permit() && Object() != nullptr) {
      for (const Permit& permit : t_.Snapshot().permits) {
        if (permit.name == consent->authority.name && !permit.used)
          Await(effect::UpdatePermit{.id = id_, .permit = permit, .used = t_.now});
      }
    }
    PassPolicy();
  }

  void PassPolicy() {
    pending_.stage = Stage::kSettling;
    ReleaseState& state = t_.state;
    std::vector<LiveObject> objects;
    if (Uninstalls()) {
      if (!pending_.consent) return;
      state.attempts = {};
      const bool held = !std::exchange(state.refused_users, {}).empty();
      if (held || t_.release().level == Level::kProtected) Await(effect::SettlePolicy{id_});
    } else if (As<review::CreateRecord>() != nullptr) {
      if (state.attempts.Idle(t_.now)) state.refused_users.clear();
      // No webhook is called when Helm prunes one of these, so the policy must hear of it now.
      for (const ObjectRequest& drop : ExistingObjects()) {
        if (IsWebhookConfiguration(drop.object.ref) && drop.object.mark == t_.release().mark())
          objects.push_back(drop.object);
      }
    } else if (const auto* purge = As<review::DeleteRecord>()) {
      if (!purge->cascading && !review_.by_controller) objects.push_back(purge->before.object);
    } else if (Object() != nullptr && Object()->verb == Verb::kDelete &&
               review_.phase != Review::Phase::kRecord) {
      objects.push_back(Object()->object);
    }
    if (!objects.empty()) Await(effect::PassPolicy{id_, std::move(objects), review_.user});
  }

  void Await(Effect effect) {
    ++pending_.tasks;
    t_.effects.push_back(std::move(effect));
  }
  void Record(Decision decision) {
    ++pending_.tasks;
    t_.Decide(id_, std::move(decision));
  }
  void Authorize(Authority authority) {
    const ReleaseSnapshot snapshot = Snapshot();
    const Permit* permit = FindBy(snapshot.permits, &Permit::name, authority.name);
    // What was made since the permit may be a later install's, unless the records have just been read.
    const bool unsure = snapshot.stale && authority.kind == Authority::Kind::kPermit && permit != nullptr;
    std::vector<Sighting> made;
    if (authority.kind == Authority::Kind::kFailedInstall) made = CleanUp(snapshot).value_or(made);
    Record(decision::Authorize{.version = VersionOf(t_.release()),
                               .authority = std::move(authority),
                               .who = review_.user,
                               .objects = std::move(made),
                               .asked = pending_.arrived,
                               .confirmed = unsure ? std::optional(permit->created) : std::nullopt});
  }

  Transition& t_;
  const Id id_;
  PendingReview& pending_;
  const Review& review_;
};

// The policy goes on refusing for a while after the last request: the webhook may not have seen them all.
void ExpireAttempts(Transition& t) {
  ReleaseState& state = t.state;
  if (state.attempts_timer != 0 || state.refused_users.empty()) return;
  std::erase_if(state.refused_users,
                [&](const auto& user) { return t.now - user.second > kAttemptQuietPeriod; });
  state.attempts.Idle(t.now);
  if (state.refused_users.empty()) return SuspectAll(t);
  const Time oldest = std::ranges::min(std::views::values(state.refused_users));
  state.attempts_timer = t.SetTimer(oldest + kAttemptQuietPeriod + Seconds(1) - t.now);
}

}  // namespace

void AdvanceReviews(Transition& t) {
  t.state.runs.Expire(t.release(), t.now);
  auto& reviews = t.state.reviews;
  for (auto entry = reviews.begin(); entry != reviews.end() && t.state.classified;) {
    if (!Reviewer(t, entry->first, entry->second).Advance()) {
      ++entry;
      continue;
    }
    entry->second.answer.id = entry->first;
    t.effects.emplace_back(std::move(entry->second.answer));
    entry = reviews.erase(entry);
  }
  ExpireAttempts(t);
}

}  // namespace belay::core
