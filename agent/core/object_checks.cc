// Reads a release's objects, one read at a time, for what no watch tells its ledger: the UIDs of its data,
// what its earlier revisions left, and what is missing.
#include "agent/core/classify.h"
#include "agent/core/teardown.h"
#include "agent/core/transition.h"

namespace belay::core {
namespace {

// Null while Helm is at work on the objects.
const Revision* SettledRevision(const Release& release) {
  const bool settled = !release.tracking && !IsPending(release.Status()) && !IsUninstall(release.Status());
  return settled ? release.Newest() : nullptr;
}

// The watches keep the ledger's other entries current.
bool NeedsReading(const DataObject& data) { return !IsClaim(data.ref) && data.origin != Origin::kCrdFolder; }

// Those whose UIDs are worth journaling: data, and whatever shows where the release has a foothold or a need.
std::set<ObjectRef> ObjectsToSight(const Release& release, const Revision& newest) {
  std::set<ObjectRef> refs;
  if (release.level == Level::kObserved) return refs;
  std::set<std::string> namespaces;
  std::set<GroupKind> kinds;
  ObjectSet data;
  for (const DataObject& object : release.ledger.data) {
    data.Insert(object.ref);
    if (NeedsReading(object) && object.origin == Origin::kHook) refs.insert(object.ref);
  }
  for (const ManifestObject& object : newest.record.contents.objects) {
    const ObjectRef& ref = object.ref;
    const bool first_in_namespace = !IsNamespace(ref) && namespaces.insert(ref.ns).second;
    const bool first_of_custom_kind =
        !teardown::IsBuiltInGroup(ref.group) && kinds.insert(ref.group_kind()).second;
    if (first_in_namespace || first_of_custom_kind || (!IsCrd(ref) && data.Contains(ref)) ||
        object.has_claim_templates || IsWebhookConfiguration(ref))
      refs.insert(ref);
  }
  return refs;
}

Existence ExistenceOf(const Release& release, Origin origin, const std::optional<ObjectRequest>& live) {
  if (!live || live->object.terminating) return Existence::kGone;
  const LiveObject& object = live->object;
  const bool own =
      object.mark ? object.mark == release.mark()
                  : origin == Origin::kCrdFolder || (origin == Origin::kHook && !object.hook_events.empty() &&
                                                     HasFoothold(release, object.ref.ns));
  return own ? Existence::kLive : Existence::kForeign;
}

void FoldObjects(Release& release, const Revision& newest, const std::set<ObjectRef>& suspects,
                 const std::map<ObjectRef, ObjectReading>& objects) {
  Ledger& ledger = release.ledger;
  const auto read = [&](const ObjectRef& ref) -> const std::optional<ObjectRequest>* {
    const ObjectReading* reading = FindOrNull(objects, ref);
    return reading != nullptr && reading->ok() ? &**reading : nullptr;
  };
  std::vector<Sighting> sightings;
  for (const ObjectRef& ref : ObjectsToSight(release, newest)) {
    if (const auto* live = read(ref); live != nullptr && *live && (*live)->object.mark == release.mark())
      sightings.push_back({(*live)->object.ref, (*live)->object.uid});
  }
  ledger.sightings = std::move(sightings);

  for (DataObject& data : ledger.data) {
    const auto* live = NeedsReading(data) ? read(data.ref) : nullptr;
    if (live == nullptr) continue;
    data.existence = ExistenceOf(release, data.origin, *live);
    if (data.existence != Existence::kLive || !*live) continue;
    data.may_go = data.may_go && data.uid == (*live)->object.uid;
    data.uid = (*live)->object.uid;
    data.read_keep = (*live)->object.keep;
  }

  std::vector<FormerObject> former;
  for (FormerObject& object : ledger.former) {
    const auto* live = read(object.ref);
    // A finalizer may hold it for good.
    const bool going =
        live != nullptr && *live && (*live)->object.terminating && (*live)->object.mark == release.mark();
    if (live != nullptr) object.sighted = !going;
    if (live == nullptr || going || ExistenceOf(release, object.origin, *live) == Existence::kLive)
      former.push_back(std::move(object));
  }
  ledger.former = std::move(former);

  std::set<ObjectRef> missing(ledger.missing.begin(), ledger.missing.end());
  for (const ManifestObject& object : newest.record.contents.objects) {
    const auto* live = read(object.ref);
    if (live == nullptr) continue;
    if (*live && !(*live)->object.terminating) {
      missing.erase(object.ref);
    } else if (suspects.contains(object.ref) && !IsJobOrPod(object.ref)) {
      // Jobs and Pods go by themselves.
      missing.insert(object.ref);
    }
  }
  ledger.missing.assign(missing.begin(), missing.end());
}

void ReplyToAll(Transition& t, std::vector<Id>& waiting) {
  for (const Id id : std::exchange(waiting, {})) t.effects.emplace_back(effect::Reply{id});
}

}  // namespace

void Suspect(Transition& t, const ObjectRef& ref) {
  const Release& release = t.release();
  if (release.tracking || release.Newest() == nullptr || IsUninstall(release.Status())) return;
  if (const ManifestObject* listed = release.Newest()->record.contents.FindObject(ref)) {
    t.state.check.suspects.insert(listed->ref);
  } else if (const DataObject* data = release.FindData(ref); data != nullptr && NeedsReading(*data)) {
    t.state.check.suspects.insert(data->ref);
  }
}

void SuspectAll(Transition& t) {
  const Revision* newest = SettledRevision(t.release());
  if (newest == nullptr) return;
  for (const ManifestObject& object : newest->record.contents.objects)
    t.state.check.suspects.insert(object.ref);
}

void OnObjectsChanged(Transition& t, const input::ObjectsChanged& changed) {
  // The read under way may have passed the object before it came.
  const bool reading = t.state.check.id != 0;
  for (const ObjectRef& ref : changed.refs) {
    if (changed.gone || reading || std::ranges::binary_search(t.release().ledger.missing, ref))
      Suspect(t, ref);
  }
}

void OnObjectsListed(Transition& t, const input::ObjectsListed& listed) {
  const Revision* newest = SettledRevision(t.release());
  if (newest == nullptr || newest->record.resource_version != listed.record_version) return;
  Release next = t.release();
  std::set<ObjectRef> missing(listed.absent.begin(), listed.absent.end());
  std::erase_if(missing, IsJobOrPod);
  // One of these may have gone after its list was made.
  for (const ObjectRef& ref : next.ledger.missing) {
    if (missing.insert(ref).second) t.state.check.suspects.insert(ref);
  }
  next.ledger.missing.assign(missing.begin(), missing.end());
  t.Update(std::move(next));
}

void AdvanceCheck(Transition& t) {
  auto& check = t.state.check;
  if (check.id != 0) return;
  const Release& release = t.release();
  const Revision* newest = SettledRevision(release);
  if (newest == nullptr) {
    if (!IsPending(release.Status())) check.suspects.clear();
    // It may settle on the same record again, with other objects.
    if (!check.version.empty()) check.version = "unread";
    return ReplyToAll(t, check.waiting);
  }
  if (check.waiting.empty() &&
      (check.retry.timer != 0 || t.state.cluster->role != ClusterState::Role::kServing))
    return;
  const std::string version = fmt::format("{} {} {}", newest->record.resource_version, release.level,
                                          std::ranges::count_if(release.ledger.data, NeedsReading));
  // At the agent's start, lists tell what is missing.
  const bool first = check.version.empty();
  const bool revised = std::exchange(check.version, version) != version;
  if (!revised && check.suspects.empty()) return ReplyToAll(t, check.waiting);

  std::set<ObjectRef> refs = ObjectsToSight(release, *newest);
  refs.insert(check.suspects.begin(), check.suspects.end());
  if (revised && !first) refs.insert(release.ledger.missing.begin(), release.ledger.missing.end());
  // After a failure Helm may be about to clean up, or to roll back.
  if (revised && newest->record.status == HelmStatus::kDeployed) {
    for (const FormerObject& object : release.ledger.former) {
      if (!object.sighted) refs.insert(object.ref);
    }
    for (const DataObject& data : release.ledger.data) {
      if (NeedsReading(data) && !IsCrd(data.ref)) refs.insert(data.ref);
    }
  }
  if (refs.empty()) return ReplyToAll(t, check.waiting);
  check.asked = std::exchange(check.suspects, {});
  check.served = std::exchange(check.waiting, {});
  t.effects.emplace_back(effect::ReadObjects{check.id = t.NewId(), {refs.begin(), refs.end()}});
}

void OnChecked(Transition& t, const input::ObjectsRead& read) {
  auto& check = t.state.check;
  check.id = 0;
  std::set<ObjectRef> asked = std::exchange(check.asked, {});
  const Revision* newest = SettledRevision(t.release());
  const bool failed = std::ranges::any_of(
      read.objects, [](const auto& each) { return absl::IsUnavailable(each.second.status()); });
  if (failed || newest == nullptr || !check.version.starts_with(newest->record.resource_version + " ")) {
    check.version = "unread";
    check.suspects.merge(asked);
    if (failed) t.BackOff(check.retry);
  } else {
    check.retry.failures = 0;
    Release next = t.release();
    FoldObjects(next, *newest, asked, read.objects);
    // What the ledger takes from the cluster depends on what has been sighted.
    if (next != t.release()) t.state.classified = false;
    t.Update(std::move(next));
  }
  ReplyToAll(t, check.served);
}

}  // namespace belay::core
