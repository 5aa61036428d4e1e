#include "agent/operations/apply/leftovers.h"

#include "agent/base/status.h"
#include "agent/core/history.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/fields.h"

namespace belay::operations {
namespace {

bool IsData(const Release& release, const ObjectRef& ref) {
  return IsDataKind(ref) || release.FindData(ref) != nullptr;
}

std::string NameRevision(int revision) {
  return revision == 0 ? "an earlier revision" : fmt::format("revision {}", revision);
}

// Why a leftover may hold data, or is otherwise not to be removed. Empty when it may go.
std::string WhyKept(const Release& release, const ManifestObject& listed, const LiveObject& live) {
  if (live.keep || listed.keep) return "it is marked helm.sh/resource-policy=keep";
  if (IsData(release, listed.ref)) return "it is data";
  if (listed.has_claim_templates) return "its claims may go with it";
  if (!IsBuiltIn(listed.ref)) return "a custom resource may stand for data";
  if (!live.owners.empty()) return "it has an owner";
  const auto is_first = [&](const Revision& each) {
    return each.record.install == core::CurrentInstall(release) && each.record.revision == 1;
  };
  if (const Revision* first = FindIf(release.revisions, is_first);
      first != nullptr && live.created < first->record.created)
    return "it is older than this install";
  return "";
}

// What the base or the target accounts for.
std::set<ObjectRef> Accounted(const Catalog& catalog, const Content& base, const Content& next) {
  std::set<ObjectRef> refs;
  const Contents& contents = next.record.contents;
  for (const auto* objects : {&base.record.contents.objects, &contents.objects, &contents.crds}) {
    for (const ManifestObject& object : *objects) refs.insert(catalog.Scoped(object.ref));
  }
  for (const Hook& hook : contents.hooks) refs.insert(catalog.Scoped(hook.object.ref));
  return refs;
}

void AddVersions(const Objects& objects, const Content& base, const Content& next, Earlier& earlier) {
  for (const auto& [ref, object] : objects) {
    const json* target = FindOrNull(next.objects, ref);
    const json* present = FindOrNull(base.objects, ref);
    if (target == nullptr || *target == object || (present != nullptr && *present == object)) continue;
    if (!Contains(earlier.versions[ref], object)) earlier.versions[ref].push_back(object);
  }
}

}  // namespace

absl::StatusOr<Earlier> ReadEarlier(const Context& context, const Release& release, const Content& base,
                                    const Content& next) {
  const auto catalog = context.discovery.Get();
  const std::set<ObjectRef> accounted = Accounted(*catalog, base, next);
  std::set<std::pair<std::string, bool>> read;
  Earlier earlier;
  for (auto revision = release.revisions.rbegin(); revision != release.revisions.rend(); ++revision) {
    const Record& record = revision->record;
    if (record.install != base.record.install || revision->body_id.empty()) continue;
    if (record.digest == base.record.digest || record.digest == next.record.digest) continue;
    // The upgrade after a good revision has removed the fields that it dropped.
    const bool with_fields = !revision->good || &*revision == release.LastGood();
    if (!read.emplace(record.digest, with_fields).second) continue;

    BELAY_ASSIGN_OR_RETURN(helm::Secret copy, context.inventory.ReadCopy(release.key, revision->body_id));
    Content content;
    if (with_fields) {
      BELAY_ASSIGN_OR_RETURN(content, ReadContent(std::move(copy)));
    } else {
      BELAY_ASSIGN_OR_RETURN(content.record, helm::DecodeRecord(copy));
    }
    AddVersions(content.objects, base, next, earlier);
    for (const ManifestObject& object : content.record.contents.objects) {
      const ObjectRef ref = catalog->Scoped(object.ref);
      if (!accounted.contains(ref))
        earlier.objects.try_emplace(ref, Earlier::Listed{object, record.revision});
    }
  }
  for (const FormerObject& former : release.ledger.former) {
    const ObjectRef ref = catalog->Scoped(former.ref);
    if (former.origin != Origin::kManifest || accounted.contains(ref)) continue;
    earlier.objects.try_emplace(
        ref, Earlier::Listed{{.ref = ref, .keep = former.keep, .has_claim_templates = IsStatefulSet(ref)}});
  }
  return earlier;
}

std::vector<Sighting> PlanLeftovers(const Context& context, const Caller& caller, const Release& release,
                                    const Earlier& earlier, v1::Plan& plan) {
  struct Leftover {
    Sighting seen;
    int revision = 0;
    std::string why_kept;
  };
  const auto catalog = context.discovery.Get();
  std::vector<Leftover> found;
  for (const auto& [ref, listed] : earlier.objects) {
    const auto read = kube::ReadLiveObject(caller.client, *catalog, ref);
    if (!read.ok()) {
      plan.add_warnings(fmt::format("{} may be left from {}: {}", ref, NameRevision(listed.revision),
                                    Message(read.status())));
      continue;
    }
    const std::optional<LiveObject>& live = *read;
    if (!live || live->mark != release.key || live->terminating) continue;
    found.push_back({{ref, live->uid}, listed.revision, WhyKept(release, listed.object, *live)});
  }

  const bool any_kept = std::ranges::any_of(found, [](const Leftover& l) { return !l.why_kept.empty(); });
  std::vector<Sighting> going;
  for (auto& [seen, revision, why_kept] : found) {
    if (why_kept.empty() && any_kept && IsCore(seen.ref, "Secret")) why_kept = "what is kept may need it";
    if (why_kept.empty() && caller.automatic) why_kept = "nobody has confirmed its removal";
    const std::string origin = "it is left from " + NameRevision(revision);
    if (why_kept.empty()) {
      AddChange(plan, seen.ref, v1::ObjectChange::KIND_REMOVED, false, origin);
      Pin(plan, seen.uid);
      going.push_back(seen);
    } else {
      AddChange(plan, seen.ref, v1::ObjectChange::KIND_KEPT, IsData(release, seen.ref),
                fmt::format("{}, and {}", origin, why_kept));
    }
  }
  return going;
}

absl::Status RemoveLeftover(const Context& context, const Caller& caller, const ReleaseKey& key,
                            const Sighting& leftover) {
  const auto catalog = context.discovery.Get();
  BELAY_ASSIGN_OR_RETURN(const auto live, kube::ReadLiveObject(caller.client, *catalog, leftover.ref));
  if (!live || live->uid != leftover.uid || live->mark != key || live->keep) return absl::OkStatus();
  const kube::Target address = kube::TargetFor(*catalog->Find(leftover.ref.group_kind()), leftover.ref);
  return IgnoreNotFound(caller.client.Delete(address, {.uid = leftover.uid}));
}

}  // namespace belay::operations
