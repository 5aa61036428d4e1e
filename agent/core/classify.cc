#include "agent/core/classify.h"

#include <fnmatch.h>
#include "agent/core/ledger.h"

namespace belay::core {
namespace {

bool MatchesAny(const std::vector<std::string>& patterns, const std::string& value) {
  return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return MatchesPattern(pattern, value);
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

// Why the release holds data, or nothing.
std::string DataHeld(const Release& release) {
  if (!release.ledger.data.empty()) return "it holds " + ToString(release.ledger.data.front().ref);
  const auto with_templates = [](const std::vector<ManifestObject>& objects) {
    const ManifestObject* found = FindBy(objects, &ManifestObject::has_claim_templates, true);
    return found == nullptr ? "" : ToString(found->ref) + " has claim templates";
  };
  if (release.tracking) return with_templates(release.tracking->objects);
  std::string why;
  for (const Revision& revision : release.revisions) {
    if (why.empty() && revision.presence == Presence::kLive && !revision.in_ledger)
      why = with_templates(revision.record.contents.objects);
  }
  return why;
}

}  // namespace

std::string ChartOf(const Release& release) {
  const Revision* newest = release.NewestKnown();
  return newest == nullptr ? "" : newest->record.chart;
}

bool MatchesPattern(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool Selects(const Policy& policy, const ReleaseKey& key, const std::string& chart) {
  return MatchesAny(policy.namespaces, key.ns) && MatchesAny(policy.names, key.name) &&
         MatchesAny(policy.charts, chart);
}

Settings ResolveSettings(std::span<const Policy> policies, const Release& release) {
  const std::string chart = ChartOf(release);
  Settings merged;
  for (const Policy& policy : policies) {
    if (!Selects(policy, release.key, chart)) continue;
    // A pattern such as "*" must not stand between a person and the removal of belay.
    if (release.key.ns != kSystemNamespace || Contains(policy.namespaces, kSystemNamespace))
      merged.level = std::max(merged.level, policy.settings.level);
    merged.retention = std::max(merged.retention, policy.settings.retention);
    if (const std::optional<Seconds>& cap = policy.settings.longest_permit)
      merged.longest_permit = std::min(merged.longest_permit.value_or(*cap), *cap);
    merged.auto_repair = merged.auto_repair && policy.settings.auto_repair;
    Append(merged.data_kinds, policy.settings.data_kinds);
    if (policy.settings.default_data_kinds) merged.default_data_kinds = policy.settings.default_data_kinds;
    Merge(merged.auto_rollback, policy.settings.auto_rollback);
    Merge(merged.let_go_orphans, policy.settings.let_go_orphans);
    Merge(merged.teardown, policy.settings.teardown);
  }
  return merged;
}

std::optional<Event> Classify(Release& release, const Settings& settings, const LiveData& live,
                              const Desired& desired, Time now) {
  UpdateLedger(release, settings, live);
  Level level = release.level;
  std::string why;
  if (release.key.ns == kSystemNamespace) {
    level = GuardsData(release.key, settings) ? Level::kProtected : Level::kObserved;
    why = level == Level::kProtected ? "protectSelf or a ReleasePolicy sets it"
                                     : "nothing has belay guard itself";
  } else if (settings.level) {
    level = *settings.level;
    why = "a ReleasePolicy sets it";
  } else if (why = DataHeld(release); !why.empty()) {
    level = Level::kProtected;
    release.ledger.held_data = true;
  } else if (release.ledger.held_data &&
             (release.tracking ? release.HasRecords() : release.Status() == HelmStatus::kDeployed)) {
    level = desired.engine.empty() ? Level::kObserved : Level::kManaged;
    why = "its last data object has gone";
    release.ledger.held_data = false;
  } else if (!desired.engine.empty()) {
    level = std::max(level, Level::kManaged);
    why = desired.engine + " manages it";
  }
  if (level == release.level) return std::nullopt;

  const std::string change = fmt::format("{} -> {}", std::exchange(release.level, level), level);
  return Event{now, release.key, 0, event_kind::kLevel, "belay", change, why};
}

bool GuardsData(const ReleaseKey& key, const Settings& settings) {
  return settings.level.value_or(key.ns == kSystemNamespace ? Level::kObserved : Level::kProtected) ==
         Level::kProtected;
}

bool IsOwnRelease(const Release& release) {
  if (release.key.ns != kSystemNamespace || release.revisions.empty()) return false;
  const Record& record = release.NewestKnown()->record;
  return record.chart == kOwnName ||
         record.contents.FindObject({"rbac.authorization.k8s.io", "ClusterRole", "", kOwnName}) != nullptr;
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

}  // namespace belay::core
