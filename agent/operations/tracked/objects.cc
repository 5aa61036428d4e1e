// Reads the live objects of a tracked release.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/operations/teardown/composition.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/tracked/tracked.h"

namespace belay::operations {
namespace {

using kube::Text;
using nlohmann::json;
using teardown::Reader;

constexpr const char* kOwnHook = "belay.dev/hook";

std::set<ObjectRef> EverListed(const Release& release) {
  std::set<ObjectRef> refs;
  for (const ManifestObject& object : release.tracking->objects) refs.insert(object.ref);
  for (const DataObject& data : release.data) {
    // Nothing but the present list ties a CRD to the release.
    if (!IsCrd(data.ref)) refs.insert(data.ref);
  }
  return refs;
}

// Marks settle whose an object is, except for a CRD, and for a Namespace that several releases list.
void AddShared(const Context& context, teardown::Composition& composition) {
  for (const auto known = context.inventory.AllKnown(); const auto& other : *known) {
    if (other->key == composition.release || !other->HasRecords()) continue;
    const auto share = [&](const std::vector<ManifestObject>& objects) {
      for (const ManifestObject& object : objects) {
        if (IsCrd(object.ref) || IsNamespace(object.ref))
          composition.shared.emplace(object.ref, "release " + ToString(other->key));
      }
    };
    if (other->tracking) {
      share(other->tracking->objects);
    } else if (const Revision* newest = other->Newest()) {
      share(newest->record.contents.objects);
      share(newest->record.contents.crds);
    }
  }
}

}  // namespace

absl::Status CheckDrops(Context& context, const ReleaseSnapshot& snapshot, const std::vector<ObjectRef>& next,
                        v1::Plan& plan) {
  const Release& release = *snapshot.release;
  const Reader reader(context.client, context.discovery.Get());
  // The verdict that matters is the one on a prune, whatever else the engine is doing.
  ReleaseSnapshot pruning = snapshot;
  pruning.desired.intent = Intent::kWanted;
  core::RefusedUninstalls none;
  std::vector<std::string> at_risk;
  for (const DataObject& data : release.data) {
    const ObjectRef& ref = data.ref;
    if (std::ranges::any_of(next, [&](const ObjectRef& kept) { return SameObject(kept, ref); })) continue;
    BELAY_ASSIGN_OR_RETURN(const json object, reader.Get(ref));
    const Marks marks =
        context.inventory.TrackerOf(release)->ReadMarks(*release.tracking, object, ref.group_kind());
    const LiveObject live = kube::ToLiveObject(object, ref.group_kind());
    if (!marks.own || marks.never_pruned || !live.owners.empty()) continue;
    AddChange(plan, ref, v1::ObjectChange::KIND_REMOVED, /*data=*/true);
    if (!core::AdmitObject(pruning, {}, {.object = live, .cascading = true, .marks = marks}, none).allowed())
      at_risk.push_back(ToString(ref));
  }
  if (at_risk.empty()) return absl::OkStatus();
  Refuse(plan, Refusal(v1::REASON_DATA_AT_RISK,
                       "it would delete {}. To keep an object, annotate it {}. To allow it, run: {}",
                       fmt::join(at_risk, ", "), context.inventory.TrackerOf(release)->terms().never_prune,
                       PermitCommand(release.key)));
  return absl::OkStatus();
}

absl::StatusOr<teardown::Composition> ComposeTracked(Context& context, const Caller& caller,
                                                     const Release& release, bool with_crds, bool confirmed) {
  BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  const Reader reader(caller.client, context.discovery.Get());
  const std::set<ObjectRef> listed = EverListed(release);
  const std::vector<ObjectRef> refs(listed.begin(), listed.end());
  std::vector<absl::StatusOr<json>> objects(refs.size());
  Scheduler::Current().ForEach(refs.size(),
                               [&](std::size_t index) { objects[index] = reader.Get(refs[index]); });

  // The engine's object can be made anew over running objects, so their age shows nothing.
  teardown::Composition composition{.release = release.key};
  for (std::size_t index = 0; index < refs.size(); ++index) {
    const ObjectRef& ref = refs[index];
    if (!objects[index].ok() && reader.catalog().unavailable_groups.contains(ref.group)) continue;
    BELAY_RETURN_IF_ERROR(WithContext(objects[index].status(), "cannot read " + ToString(ref)));
    const json& object = *objects[index];
    const LiveObject live = kube::ToLiveObject(object, ref.group_kind());
    if (object.is_null()) {
      // The planner still needs to know which Services and workloads there were.
      composition.parts.push_back({.ref = ref, .uid = kGoneUid});
      continue;
    }
    const Marks marks =
        context.inventory.TrackerOf(release)->ReadMarks(*release.tracking, object, ref.group_kind());
    // The engine leaves an object that has an owner to the garbage collector.
    if (IsCrd(ref) ? !with_crds : !marks.tracked || !live.owners.empty()) continue;
    composition.parts.push_back(
        {.ref = ref, .uid = live.uid, .keep = marks.kept || (marks.needs_person && !confirmed)});
    if (ref.group == "apps" && ref.kind == "StatefulSet") AddClaimPrefixes(composition, ref.ns, object);
  }
  AddJournaledParts(composition, release);
  AddShared(context, composition);
  return composition;
}

absl::StatusOr<std::string> AwaitedByEngine(Context& context, const Release& release) {
  const ReleaseSnapshot snapshot = context.inventory.GetWithFreshIntent(release.key);
  if (snapshot.desired.intent == Intent::kUnknown) return snapshot.desired.why;
  if (!snapshot.desired.working) return "";

  const Tracking& tracking = *release.tracking;
  const Reader reader(context.client, context.discovery.Get());
  std::set<std::pair<GroupKind, std::string>> places = {{{"batch", "Job"}, ""}};
  for (const ManifestObject& object : tracking.objects) {
    if (!object.ref.ns.empty()) places.insert({{"", "Pod"}, object.ref.ns});
  }
  bool has_own_hook = false;
  for (const auto& [kind, ns] : places) {
    BELAY_ASSIGN_OR_RETURN(const kube::Target target, reader.TargetOf({kind.group, kind.kind, ns, ""}));
    BELAY_ASSIGN_OR_RETURN(const std::vector<json> items,
                           kube::ListAll(context.client, target, {.metadata_only = true}));
    for (const json& item : items) {
      const Marks marks = context.inventory.TrackerOf(release)->ReadMarks(tracking, item, kind);
      const LiveObject hook = kube::ToLiveObject(item, kind);
      if (!marks.tracked || !marks.delete_hook || !hook.owners.empty()) continue;
      if (!kube::Annotation(item, kOwnHook).empty()) {
        has_own_hook = true;
        continue;
      }
      BELAY_ASSIGN_OR_RETURN(const json whole, reader.Get(hook.ref));
      if (Text(whole, "/status/phase") != "Succeeded" && !kube::HasCondition(whole, "Complete"))
        return fmt::format("the delete hook {} has not succeeded", hook.ref);
    }
  }
  return has_own_hook ? "" : snapshot.desired.why;
}

}  // namespace belay::operations
