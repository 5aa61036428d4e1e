#include "agent/core/tracked.h"

#include "agent/core/consent.h"
#include "agent/core/holds.h"
#include "agent/core/ledger.h"

namespace belay::core {
namespace {

std::string Source(const Release& release) { return ToString(release.tracking->source.ref); }

Intent LastIntent(const ReleaseSnapshot& snapshot) {
  const std::optional<Binding>& binding = snapshot.release->binding;
  return snapshot.desired.intent == Intent::kUnknown && binding ? binding->intent : snapshot.desired.intent;
}

class ObservationFolder {
 public:
  ObservationFolder(Release& release, Time now) : release_(release), now_(now) {}

  std::vector<Event> Fold(std::optional<Observation> seen, const std::string& body_id) && {
    const bool same = seen && release_.tracking && release_.tracking->install == seen->tracking.install;
    if (release_.tracking && release_.tracking->present && !same) Vanish();
    if (!seen) return std::move(events_);
    if (!same) StartAnew();
    release_.tracking = std::move(seen->tracking);
    release_.ledger.sightings = std::move(seen->sightings);
    if (seen->synced) Sync(*std::move(seen->synced), seen->healthy, body_id);
    for (Revision& revision : release_.revisions) {
      const bool remembered = Contains(seen->remembered, revision.record.resource_version);
      if (!remembered && &revision != &release_.revisions.back()) revision.presence = Presence::kPruned;
    }
    return std::move(events_);
  }

 private:
  void Note(int revision, std::string_view kind, std::string what) {
    release_.changed = now_;
    events_.push_back({now_, release_.key, revision, std::string(kind), "", std::move(what)});
  }

  void Vanish() {
    release_.tracking->present = false;
    for (Revision& revision : release_.revisions) revision.presence = Presence::kPruned;
    if (release_.removal && !release_.revisions.empty())
      release_.revisions.back().record.status = HelmStatus::kUninstalled;
    Note(0, event_kind::kRecordDeleted, Source(release_) + " is gone");
  }

  // Data that no removal took along stays protected under the next object of the name.
  void StartAnew() {
    if (release_.removal && !release_.removal->let_go) ClearLedger(release_);
    release_.removal.reset();
    release_.changed = now_;
    for (Revision& revision : release_.revisions) revision.presence = Presence::kPruned;
  }

  void Sync(Record record, bool healthy, const std::string& body_id) {
    std::vector<Revision>& revisions = release_.revisions;
    if (!HasSync(release_, *release_.tracking, record)) {
      if (body_id.empty()) return;
      for (Revision& earlier : revisions) {
        if (earlier.record.status == HelmStatus::kDeployed) earlier.record.status = HelmStatus::kSuperseded;
      }
      Note(record.revision, event_kind::kRevision,
           fmt::format("{}-{} is synced", record.chart, record.chart_version));
      revisions.push_back({.record = std::move(record), .body_id = body_id});
    }
    if (healthy && !std::exchange(revisions.back().good, true))
      Note(revisions.back().record.revision, event_kind::kStatus, "synced -> healthy");
  }

  Release& release_;
  Time now_;
  std::vector<Event> events_;
};

}  // namespace

bool HasSync(const Release& release, const Tracking& tracking, const Record& synced) {
  if (release.revisions.empty()) return false;
  const Record& last = release.revisions.back().record;
  return last.install == tracking.install && last.resource_version == synced.resource_version &&
         last.deployed_at == synced.deployed_at;
}

std::vector<Event> FoldTracked(Release& release, std::optional<Observation> seen, const std::string& body_id,
                               Time now) {
  return ObservationFolder(release, now).Fold(std::move(seen), body_id);
}

bool IsLeaving(const ReleaseSnapshot& snapshot) {
  const Intent intent = LastIntent(snapshot);
  return snapshot.release->HasRecords() && (intent == Intent::kUnwanted || intent == Intent::kLeft);
}

bool IsCascading(const ReleaseSnapshot& snapshot) {
  return IsLeaving(snapshot) && LastIntent(snapshot) == Intent::kUnwanted;
}

bool IsHandedOver(const Release& release) { return release.removal && release.removal->handed_over; }

bool IsByUid(const ObjectRequest& request) { return request.by_uid && !IsNamespace(request.object.ref); }

bool IsRemovedInOrder(const ReleaseSnapshot& snapshot) {
  const Level level = snapshot.release->level;
  return level == Level::kProtected ||
         (level == Level::kManaged && snapshot.settings.teardown.unattended.value_or(false));
}

bool NeedsFreshIntent(const ReleaseSnapshot& snapshot, const ObjectRequest& request) {
  if (!request.marks.tracked || request.object.terminating || !request.object.owners.empty()) return false;
  if (request.verb == Verb::kCreate)
    return request.marks.delete_hook && snapshot.release->level != Level::kObserved;
  return request.verb == Verb::kDelete && snapshot.release->HasRecords() &&
         (IsRemovedInOrder(snapshot) || IsRemovingByTheWay(snapshot)) &&
         !(IsByUid(request) && snapshot.release->removal);
}

Work NextRemovalStep(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  if (!release.tracking || snapshot.desired.intent == Intent::kUnknown || !IsLeaving(snapshot) ||
      !UninstallConsent(snapshot)) {
    return Work::kNone;
  }
  if (!release.removal) return Work::kBeginRemoval;
  const bool due = IsCascading(snapshot) && IsRemovedInOrder(snapshot) && !IsHandedOver(release);
  return due && !snapshot.desired.working ? Work::kTearDown : Work::kNone;
}

Diagnosis DiagnoseTracked(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Desired& desired = snapshot.desired;
  const std::string target = fmt::format("{} -n {}", release.key.name, release.key.ns);
  if (!release.HasRecords()) {
    if (release.removal || release.level != Level::kProtected) return {.state = State::kRemoved};
    return {State::kHealthy, Source(release) + " is gone, and the data that it left stays protected",
            fmt::format("belay delete {0}, or belay let-go {0}", target)};
  }
  if (desired.intent == Intent::kUnknown) {
    return {
        IsLeaving(snapshot) && release.removal ? State::kRemoving : State::kHealthy,
        fmt::format("belay cannot tell what {} wants, and keeps the data: {}", desired.engine, desired.why)};
  }
  if (std::optional<Hold> hold = FindHold(snapshot))
    return {State::kHeld, std::move(hold->problem), std::move(hold->remedy)};
  if (IsLeaving(snapshot)) {
    // The admission policy stops the delete hooks of a release whose data stays.
    if (desired.working) return {State::kRemoving, desired.why, IsCascading(snapshot) ? "" : desired.way_on};
    if (!IsCascading(snapshot) || !IsRemovedInOrder(snapshot) || IsHandedOver(release))
      return {.state = State::kRemoving};
    return {State::kRemoving,
            "belay is removing its objects in order; if that has stopped, its history says why",
            "belay delete " + target};
  }
  return desired.gave_up ? Diagnosis{State::kFailed, desired.why} : Diagnosis{};
}

}  // namespace belay::core
