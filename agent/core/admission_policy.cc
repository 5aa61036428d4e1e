#include "agent/core/admission_policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "agent/core/classify.h"
#include "agent/core/consent.h"

namespace belay::core {
namespace {

constexpr Time kForever{Seconds{99'999'999'999}};
constexpr std::size_t kMaxEntry = 253;
constexpr std::size_t kMaxTrackedId = 110;

std::string Suffix(const ReleaseKey& key) { return fmt::format("_{}_{}", key.ns, key.name); }

// The policy in agent/admission/policy.yaml builds the same text.
std::string Subject(std::string_view rule, const ObjectRef& ref) {
  std::string subject = fmt::format("{}_{}_{}", ref.kind, ref.ns, ref.name).substr(0, kMaxPolicySubject - 5);
  std::ranges::replace(subject, ':', '.');
  return fmt::format("{}_{}", rule, subject);
}

// A forged record can name anything, and one bad key would make the API server refuse the whole parameter.
bool Add(PolicyEntries& entries, const std::string& subject, const ReleaseKey& key) {
  const std::string entry = subject + Suffix(key);
  const bool valid = entry.size() <= kMaxEntry && std::ranges::all_of(entry, [](unsigned char c) {
                       return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
                     });
  if (valid) entries.insert(entry);
  return valid;
}

void Allow(PolicyEntries& entries, const ReleaseKey& key, Time until) {
  Add(entries, fmt::format("allow_{}", until.time_since_epoch().count()), key);
}

ObjectRef Scoped(ObjectRef ref, const Catalog& catalog) {
  const Resource* resource = catalog.Find(ref.group_kind());
  if (resource != nullptr && !resource->namespaced) ref.ns.clear();
  return ref;
}

// Helm deletes such a hook's object during routine work, which must go on while the agent is down.
bool IsRecycled(const Hook& hook) {
  return !std::ranges::all_of(hook.events,
                              [](const std::string& event) { return event.ends_with("-install"); }) ||
         std::ranges::any_of(hook.delete_policies,
                             [](const std::string& p) { return p != "before-hook-creation"; });
}

class PolicyPlanner {
 public:
  PolicyPlanner(const Claims& claims, const Catalog& catalog) : claims_(claims), catalog_(catalog) {}

  void AddRelease(const ReleaseSnapshot& snapshot) {
    const Release& release = *snapshot.release;
    const Revision* newest = release.Newest();
    const Contents listed{.objects =
                              release.tracking ? release.tracking->objects : std::vector<ManifestObject>()};
    const Contents& contents = newest == nullptr || release.tracking ? listed : newest->record.contents;
    if (release.level != Level::kObserved) ShowToWebhook(release, contents);

    const Permit* permit = ReleasePermit(snapshot);
    const Removal* removal = DataRemoval(snapshot);
    if (!GuardsData(release.key, snapshot.settings)) {
      if (!release.tracking) Allow(scope_.entries, release.key, kForever);
    } else if (removal != nullptr) {
      // Once the records are gone the webhook lets leftovers through one by one, and the entry is saved.
      if (release.HasRecords()) Allow(scope_.entries, release.key, removal->began);
    } else if (permit != nullptr) {
      Allow(scope_.entries, release.key, permit->created);
    } else {
      for (const std::string& ns : NamespacesWithData(release, claims_)) {
        Add(scope_.entries, "holds_" + ns, release.key);
      }
      if (release.level != Level::kProtected) return;
      release.tracking ? ProtectTracked(release) : Protect(snapshot, contents);
    }
  }

  GuardScope Finish() && { return std::move(scope_); }

 private:
  void ShowToWebhook(const Release& release, const Contents& contents) {
    if (release.tracking) scope_.tracking_labels.insert(release.tracking->label);
    for (const ManifestObject& object : contents.objects) scope_.object_kinds.insert(object.ref.group_kind());
    for (const DataObject& data : release.data) scope_.object_kinds.insert(data.ref.group_kind());
    for (const Hook& hook : contents.hooks) {
      if (hook.ServesDelete()) scope_.hook_kinds.insert(hook.object.ref.group_kind());
    }
    for (const Hook* hook : FormerDeleteHooks(release))
      scope_.hook_kinds.insert(hook->object.ref.group_kind());
    for (const ObjectRef& hook : HooksLetGo(release)) scope_.hook_kinds.insert(hook.group_kind());
  }

  void Name(std::string_view rule, const ObjectRef& ref, const ReleaseKey& key, std::set<GroupKind>& kinds) {
    if (Add(scope_.entries, Subject(rule, Scoped(ref, catalog_)), key)) kinds.insert(ref.group_kind());
  }

  void Protect(const ReleaseSnapshot& snapshot, const Contents& contents) {
    const Release& release = *snapshot.release;
    if (release.HasRecords()) Add(scope_.entries, "release", release.key);
    for (const Hook& hook : contents.hooks) {
      if (hook.ServesOnlyDelete() && HasFoothold(release, hook.object.ref.ns)) {
        Name("hook", hook.object.ref, release.key, scope_.policy_hook_kinds);
      }
    }
    for (const Hook* hook : FormerDeleteHooks(release)) {
      if (HasFoothold(release, hook->object.ref.ns))
        Name("hook", hook->object.ref, release.key, scope_.policy_hook_kinds);
    }
    for (const DataObject& data : release.data) {
      if (NeedsNaming(release, contents, data)) Name("data", data.ref, release.key, scope_.policy_data_kinds);
    }
    // No webhook is called for these, so only what neither a prune nor a clean-up can touch is named.
    const Revision* good = release.LastGood();
    for (const ManifestObject& object : contents.objects) {
      if (IsWebhookConfiguration(object.ref) && !IsNamedByPermit(snapshot, object.ref) &&
          (good == nullptr || good->record.contents.FindObject(object.ref) != nullptr)) {
        Name("data", object.ref, release.key, scope_.policy_data_kinds);
      }
    }
  }

  // The static rule knows only Helm's marks, and nothing lists the delete hooks before they are created.
  void ProtectTracked(const Release& release) {
    for (const DataObject& data : release.data) Name("data", data.ref, release.key, scope_.policy_data_kinds);
    const Tracking& tracking = *release.tracking;
    if (!tracking.present) return;
    // No name has two dots in a row, so that this keeps one id from being the start of another's entry.
    std::string id = tracking.id.substr(0, kMaxTrackedId);
    if (const std::size_t at = id.find('_'); at != std::string::npos) id.replace(at, 1, "..");
    Add(scope_.entries, (tracking.label.empty() ? "tracked_" : "labelled_") + id, release.key);
    scope_.policy_hook_kinds.insert({"", "Pod"});
  }

  static bool NeedsNaming(const Release& release, const Contents& contents, const DataObject& data) {
    if (data.origin == Origin::kHook) {
      const Hook* hook = contents.FindHook(data.ref);
      return HasFoothold(release, data.ref.ns) && (hook == nullptr || !IsRecycled(*hook));
    }
    if (data.origin == Origin::kCrdFolder) return true;
    // The static rule passes over a claim that has an owner, which it can gain at any time.
    return IsClaim(data.ref) || !IsDataKind(data.ref);
  }

  const Claims& claims_;
  const Catalog& catalog_;
  GuardScope scope_;
};

bool HasEntryFor(const PolicyEntries& entries, const std::string& subject) {
  const auto next = entries.lower_bound(subject + "_");
  return next != entries.end() && next->starts_with(subject + "_");
}

}  // namespace

GuardScope PlanGuard(std::span<const ReleaseSnapshot> snapshots, const Claims& claims,
                     const Catalog& catalog) {
  PolicyPlanner planner(claims, catalog);
  for (const ReleaseSnapshot& snapshot : snapshots) {
    if (snapshot.release->key.ns != kSystemNamespace) planner.AddRelease(snapshot);
  }
  return std::move(planner).Finish();
}

void LiftRelease(PolicyEntries& entries, const ReleaseKey& key, Time until) {
  std::erase_if(entries, [&](const std::string& entry) { return entry.ends_with(Suffix(key)); });
  Allow(entries, key, until);
}

std::string PassEntry(const ReleaseKey& key, const std::string& uid) {
  PolicyEntries entry;
  // Marks are anyone's text, and a pass needs only the UID.
  return Add(entry, "pass_" + uid, key) ? *entry.begin() : "pass_" + uid + "__";
}

bool PolicyMayRefuse(const PolicyEntries& entries, const LiveObject& object) {
  if (object.allow_delete || object.terminating || HasEntryFor(entries, "pass_" + object.uid)) return false;
  if (HasEntryFor(entries, Subject("data", object.ref))) return true;
  if (IsNamespace(object.ref) && HasEntryFor(entries, "holds_" + object.ref.name)) return true;
  if (!object.mark || !IsDataKind(object.ref) || (IsClaim(object.ref) && !object.owners.empty()))
    return false;

  constexpr std::string_view kAllow = "allow_";
  for (auto entry = entries.lower_bound(std::string(kAllow));
       entry != entries.end() && entry->starts_with(kAllow); ++entry) {
    // People can edit the parameter, so a time that cannot be read stays 0 and allows nothing.
    Seconds::rep until = 0;
    std::from_chars(entry->data() + kAllow.size(), entry->data() + entry->size(), until);
    if (entry->ends_with(Suffix(*object.mark)) && object.created <= Time(Seconds(until))) return false;
  }
  return true;
}

}  // namespace belay::core
