#include "agent/core/classify.h"

#include <fnmatch.h>

namespace belay::core {
namespace {

// Bounds what a stream of forged records can make the journal hold.
constexpr std::size_t kMaxDataObjects = 10'000;

bool Selects(const std::vector<std::string>& patterns, const std::string& value) {
  return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return fnmatch(pattern.c_str(), value.c_str(), 0) == 0;
         });
}

// False wins.
void Merge(std::optional<bool>& merged, std::optional<bool> other) {
  if (other && merged.value_or(true)) merged = other;
}

void Merge(TeardownSettings& merged, const TeardownSettings& other) {
  merged.hook_deadline = std::max(merged.hook_deadline, other.hook_deadline);
  merged.hook_backoff_limit = std::max(merged.hook_backoff_limit, other.hook_backoff_limit);
  Merge(merged.skip_unrunnable_hooks, other.skip_unrunnable_hooks);
  Merge(merged.crds, other.crds);
  Merge(merged.namespaces, other.namespaces);
  Merge(merged.unattended, other.unattended);
  Append(merged.extra_objects, other.extra_objects);
  Append(merged.extra_crds, other.extra_crds);
}

bool IsData(const ObjectRef& ref, const Settings& settings, const Claims& claims) {
  // A manifest cannot show that a custom kind is cluster-scoped.
  const ObjectRef unscoped{ref.group, ref.kind, "", ref.name};
  return IsDataKind(ref) || claims.owners.contains(ref) || claims.owners.contains(unscoped) ||
         std::ranges::any_of(settings.data_kinds, [&](const GroupKind& kind) {
           return kind.kind == "*" || kind == ref.group_kind();
         });
}

void AddData(Release& release, const Settings& settings, const Claims& claims) {
  ObjectSet known;
  for (const DataObject& data : release.data) known.Insert(data.ref);
  const auto add = [&](const ObjectRef& ref, Origin origin, int revision) {
    if (known.Contains(ref) || release.data.size() >= kMaxDataObjects) return;
    known.Insert(ref);
    release.data.push_back({ref, origin, revision});
  };
  if (release.tracking) {
    for (const ManifestObject& object : release.tracking->objects) {
      // No engine marks a CRD, so one counts as if a chart's crds/ folder had it.
      if (IsData(object.ref, settings, claims))
        add(object.ref, IsCrd(object.ref) ? Origin::kCrdFolder : Origin::kManifest, 0);
    }
    return;
  }
  for (const Revision& revision : release.revisions) {
    const Record& record = revision.record;
    // What an uninstall left in the history is no part of the install that followed it.
    if (revision.presence != Presence::kLive || record.status == HelmStatus::kUninstalled) continue;
    for (const ManifestObject& object : record.contents.objects) {
      if (IsData(object.ref, settings, claims)) add(object.ref, Origin::kManifest, record.revision);
    }
    for (const Hook& hook : record.contents.hooks) {
      if (IsDataKind(hook.object.ref)) add(hook.object.ref, Origin::kHook, record.revision);
    }
    for (const ManifestObject& crd : record.contents.crds) {
      if (IsCrd(crd.ref)) add(crd.ref, Origin::kCrdFolder, record.revision);
    }
  }
}

// Why the release holds data, or nothing.
std::string DataHeld(const Release& release) {
  if (!release.data.empty()) return "it holds " + ToString(release.data.front().ref);
  const auto with_templates = [](const std::vector<ManifestObject>& objects) {
    const ManifestObject* found = FindBy(objects, &ManifestObject::has_claim_templates, true);
    return found == nullptr ? "" : ToString(found->ref) + " has claim templates";
  };
  if (release.tracking) return with_templates(release.tracking->objects);
  std::string why;
  for (const Revision& revision : release.revisions) {
    if (why.empty() && revision.presence == Presence::kLive)
      why = with_templates(revision.record.contents.objects);
  }
  return why;
}

}  // namespace

Settings ResolveSettings(std::span<const Policy> policies, const Release& release) {
  const Revision* newest = release.NewestKnown();
  const std::string chart = newest == nullptr ? "" : newest->record.chart;

  Settings merged;
  for (const Policy& policy : policies) {
    if (!Selects(policy.namespaces, release.key.ns) || !Selects(policy.names, release.key.name) ||
        !Selects(policy.charts, chart)) {
      continue;
    }
    merged.level = std::max(merged.level, policy.settings.level);
    merged.auto_repair = merged.auto_repair && policy.settings.auto_repair;
    Append(merged.data_kinds, policy.settings.data_kinds);
    Merge(merged.auto_rollback, policy.settings.auto_rollback);
    Merge(merged.let_go_orphans, policy.settings.let_go_orphans);
    Merge(merged.teardown, policy.settings.teardown);
  }
  return merged;
}

std::optional<Event> Classify(Release& release, const Settings& settings, const Claims& claims,
                              const Desired& desired, Time now) {
  AddData(release, settings, claims);
  Level level = release.level;
  std::string why;
  if (release.key.ns == kSystemNamespace) {
    level = Level::kObserved;
    why = "belay never guards itself";
  } else if (settings.level) {
    level = *settings.level;
    why = "a ReleasePolicy sets it";
  } else if (why = DataHeld(release); !why.empty()) {
    level = Level::kProtected;
  } else if (!desired.engine.empty()) {
    level = std::max(level, Level::kManaged);
    why = desired.engine + " manages it";
  }
  if (level == release.level) return std::nullopt;

  const std::string change = fmt::format("{} -> {}", std::exchange(release.level, level), level);
  return Event{now, release.key, 0, event_kind::kLevel, "belay", change, why};
}

bool GuardsData(const ReleaseKey& key, const Settings& settings) {
  return key.ns != kSystemNamespace && settings.level.value_or(Level::kProtected) == Level::kProtected;
}

bool OwnsData(const Release& release, const LiveObject& object) {
  const DataObject* listed = release.FindData(object.ref);
  if (object.mark) {
    // Operators copy a resource's annotations onto what they make for it, and stay free to delete that.
    return *object.mark == release.key &&
           (listed != nullptr || (IsDataKind(object.ref) && object.owners.empty()));
  }
  if (listed == nullptr) return false;
  return listed->origin == Origin::kCrdFolder ||
         (listed->origin == Origin::kHook && !object.hook_events.empty() &&
          HasFoothold(release, object.ref.ns));
}

bool HasFoothold(const Release& release, const std::string& ns) {
  return ns.empty() || ns == release.key.ns ||
         std::ranges::any_of(release.sightings, [&](const Sighting& seen) { return seen.ref.ns == ns; });
}

std::set<std::string> NamespacesWithData(const Release& release, const Claims& claims) {
  std::set<std::string> namespaces;
  if (const auto* marked = FindOrNull(claims.marked, release.key)) namespaces = *marked;
  if (release.level != Level::kProtected) return namespaces;
  if (!release.tracking && (release.HasRecords() || claims.namespaces.contains(release.key.ns)))
    namespaces.insert(release.key.ns);
  for (const Sighting& seen : release.sightings) {
    if (namespaces.contains(seen.ref.ns)) continue;
    const bool installed =
        release.HasRecords() || (release.tracking && claims.namespaces.contains(seen.ref.ns));
    const bool is_data = installed && release.FindData(seen.ref) != nullptr;
    const bool has_claims = seen.ref.kind == "StatefulSet" && claims.namespaces.contains(seen.ref.ns);
    if (!seen.ref.ns.empty() && (is_data || has_claims)) namespaces.insert(seen.ref.ns);
  }
  return namespaces;
}

std::vector<ObjectRef> HooksLetGo(const Release& release) {
  std::vector<ObjectRef> refs;
  if (!release.removal || !release.removal->let_go || release.HasRecords() || release.revisions.empty())
    return refs;
  for (const Hook& hook : release.revisions.back().record.contents.hooks) {
    if (hook.ServesOnlyDelete()) refs.push_back(hook.object.ref);
  }
  return refs;
}

std::vector<const Hook*> FormerDeleteHooks(const Release& release) {
  std::vector<const Hook*> hooks;
  if (release.tracking || (release.removal && !release.HasRecords())) return hooks;
  const Revision* newest = release.Newest();
  for (const Revision& revision : release.revisions) {
    if (&revision == newest) continue;
    for (const Hook& hook : revision.record.contents.hooks) {
      if (hook.ServesOnlyDelete() &&
          (newest == nullptr || newest->record.contents.FindHook(hook.object.ref) == nullptr)) {
        hooks.push_back(&hook);
      }
    }
  }
  return hooks;
}

std::vector<ObjectRef> ObjectsToSight(const Release& release) {
  const Revision* newest = release.Newest();
  if (newest == nullptr) return {};
  std::vector<ObjectRef> refs;
  std::set<std::string> namespaces;
  ObjectSet data;
  for (const DataObject& object : release.data) data.Insert(object.ref);
  for (const ManifestObject& object : newest->record.contents.objects) {
    const bool first_in_namespace = namespaces.insert(object.ref.ns).second;
    const bool is_data = !IsCrd(object.ref) && data.Contains(object.ref);
    if (first_in_namespace || is_data || object.has_claim_templates) refs.push_back(object.ref);
  }
  return refs;
}

}  // namespace belay::core
