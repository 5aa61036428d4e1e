#include "agent/core/admission_policy.h"

#include "agent/core/classify.h"
#include "agent/core/consent.h"
#include "agent/core/history.h"
#include "agent/core/holds.h"
#include "agent/core/ledger.h"

namespace belay::core {
namespace {

constexpr Seconds kPassLifetime{60};
// Enough for the claims that an install is about to make.
constexpr int kMaxAbsentClaims = 16;

// The plan for one release.
class ReleasePlanner {
 public:
  ReleasePlanner(const ReleaseSnapshot& snapshot, const LiveData& live, const Catalog& catalog)
      : snapshot_(snapshot), release_(*snapshot.release), live_(live), catalog_(catalog) {
    const ReleaseKey& key = release_.key;
    const Revision* newest = release_.Newest();
    const Contents listed{release_.tracking ? release_.tracking->objects : std::vector<ManifestObject>()};
    const Contents& contents = newest == nullptr || release_.tracking ? listed : newest->record.contents;
    if (release_.level != Level::kObserved) {
      Show(contents);
      // A refused uninstall can outlast the records that are let go.
      if (newest == nullptr && !release_.revisions.empty() &&
          (!snapshot.refused_users.empty() || WasLetGoWhileHeld(release_)))
        Show(release_.revisions.back().record.contents);
      // Until a revision is deployed, what it drops is still there, for the uninstall of an older one to
      // delete.
      for (const Revision& revision : release_.revisions) {
        if (newest != nullptr && newest->record.status != HelmStatus::kDeployed)
          Show(revision.record.contents);
      }
    }
    for (const std::string& user : snapshot.refused_users) entries.push_back(RefusedEntry(key, user));

    if (!GuardsData(key, snapshot.settings)) {
      if (!release_.tracking) entries.push_back(AllowEntry(key, kForever));
    } else if (const Removal* removal = DataRemoval(snapshot)) {
      // Once the records are gone the webhook lets leftovers through one by one, and the entry is saved.
      if (release_.HasRecords()) entries.push_back(AllowEntry(key, removal->covers_until()));
      ProtectKept();
    } else if (const Permit* permit = ReleasePermit(snapshot)) {
      entries.push_back(AllowEntry(key, permit->created));
      ProtectKept();
    } else {
      for (const std::string& ns : NamespacesWithData(release_, live))
        entries.push_back({PolicyRule::kNamespace, ns, ""});
      for (const Sighting& seen : release_.ledger.sightings) sighted_[seen.ref] = seen.uid;
      if (release_.level == Level::kProtected) {
        release_.tracking ? ProtectTracked() : Protect(contents);
        ProtectNeeded();
      }
      // The next request of a refused uninstall is for its hook, at any level. Its record may be gone by now.
      const bool may_uninstall = release_.removal && !release_.removal->let_go;
      if (!may_uninstall) std::ranges::for_each(snapshot.refused_hooks, [this](auto& ref) { NameHook(ref); });
      for (const Hook& hook : contents.hooks) {
        if (!snapshot.refused_users.empty() && !may_uninstall && hook.ServesOnlyDelete()) NameHook(hook);
      }
    }
    if (const std::string& ns = release_.mark().ns; ns.empty()) {
      std::erase_if(entries, [](const PolicyEntry& entry) { return entry.rule == PolicyRule::kAllow; });
    } else if (ns != key.ns) {
      entries.push_back({PolicyRule::kStoredIn, ns, key.ns});
    }
    std::ranges::sort(entries);
    entries.erase(std::unique(entries.begin(), entries.end()), entries.end());
  }

  std::vector<PolicyEntry> entries;
  GuardScope scope;

 private:
  void Show(const Contents& contents) {
    if (release_.tracking) scope.tracking_labels.insert(release_.tracking->label);
    for (const ManifestObject& object : contents.objects) scope.object_kinds.insert(object.ref.group_kind());
    for (const DataObject& data : release_.ledger.data) scope.object_kinds.insert(data.ref.group_kind());
    for (const Hook& hook : contents.hooks) {
      if (hook.ServesDelete()) scope.hook_kinds.insert(hook.object.ref.group_kind());
    }
    for (const Hook* hook : FormerDeleteHooks(release_))
      scope.hook_kinds.insert(hook->object.ref.group_kind());
    for (const ObjectRef& hook : HooksLetGo(release_)) scope.hook_kinds.insert(hook.group_kind());
  }

  void NameHook(const Hook& hook) {
    ObjectRef ref = hook.object.ref;
    if (ref.name.empty()) ref.name = hook.generate_name + "*";
    NameHook(ref);
  }

  void NameHook(const ObjectRef& ref) {
    if (ref.name.empty() || !HasFoothold(release_, ref.ns)) return;
    entries.push_back(EntryFor(PolicyRule::kHook, catalog_.Scoped(ref)));
    scope.policy_hook_kinds.insert(ref.group_kind());
  }

  // A UID is short, so it goes first. The name is for an object that is made again with the agent down.
  void NameData(const DataObject& data) {
    if (!data.IsGuarded() || data.existence == Existence::kForeign) return;
    const ObjectRef ref = catalog_.Scoped(data.ref);
    const bool absent = data.existence == Existence::kGone;
    const std::string* uid = data.existence == Existence::kLive ? &data.uid
                             : absent                           ? nullptr
                                                                : FindOrNull(sighted_, ref);
    if (uid != nullptr) entries.push_back({PolicyRule::kData, PlaceOf(ref), uid->substr(0, kUidPrefix)});
    // A record can list any name, and no marks bear it out yet.
    const bool unproven = uid == nullptr && !release_.tracking &&
                          (!HasFoothold(release_, ref.ns) || (absent && IsCrd(ref) && data.uid.empty()));
    if (unproven || !IsListed(data.origin)) return;
    if (absent && IsClaim(ref) && (!release_.HasRecords() || ++absent_claims_ > kMaxAbsentClaims)) return;
    entries.push_back(EntryFor(
        uid != nullptr || (absent && IsClaim(ref)) ? PolicyRule::kSpareData : PolicyRule::kData, ref));
  }

  // Neither a permit for the whole release nor a plan that kept them reaches these.
  void ProtectKept() {
    for (const DataObject& data : release_.ledger.data) {
      const bool left = IsPlanDone(release_) && IsClaim(data.ref) && data.IsGuarded() &&
                        FindBy(release_.removal->objects, &Sighting::uid, data.uid) == nullptr;
      if (!(data.keep || data.read_keep || left) || !data.MayExist()) continue;
      NameData(data);
      if (data.keep || data.read_keep) NameContainers(data.ref, /*with_namespace=*/true);
      if (IsClaim(data.ref)) entries.push_back({PolicyRule::kNamespace, data.ref.ns, ""});
    }
  }

  // Deleting a Namespace or a CRD deletes what it holds without admission.
  void ProtectNeeded() {
    for (const std::string& ns : NamespacesInUse(release_))
      entries.push_back({PolicyRule::kNamespace, ns, ""});
    for (const DataObject& data : release_.ledger.data) {
      const bool left = IsLeftResource(release_, data);
      if (data.existence == Existence::kLive && (left || release_.IsInstalled()))
        NameContainers(data.ref, left);
    }
  }

  // The CRD of a stateful resource, and its Namespace.
  void NameContainers(const ObjectRef& ref, bool with_namespace) {
    const Resource* resource = IsDataKind(ref) ? nullptr : catalog_.Find(ref.group_kind());
    if (resource == nullptr) return;
    if (with_namespace && resource->namespaced) entries.push_back({PolicyRule::kNamespace, ref.ns, ""});
    if (const LiveCrd* crd = live_.FindCrd(resource->plural + "." + resource->group))
      entries.push_back({PolicyRule::kData, "", crd->uid.substr(0, kUidPrefix)});
  }

  void Protect(const Contents& contents) {
    if (release_.HasRecords()) entries.push_back({PolicyRule::kRecords, release_.key.ns, ""});
    // Helm deletes these during routine work, which must go on while the agent is down.
    std::set<ObjectRef> scratch;
    for (const Hook& hook : contents.hooks) {
      if (hook.ServesOnlyDelete()) NameHook(hook);
      if (hook.IsScratch()) scratch.insert(hook.object.ref);
    }
    for (const Hook* hook : FormerDeleteHooks(release_)) NameHook(*hook);
    for (const DataObject& data : release_.ledger.data) {
      // The rule for Helm's marks passes over a claim that has an owner, which it can gain at any time.
      const bool by_marks = data.origin == Origin::kManifest && IsDataKind(data.ref) && !IsClaim(data.ref);
      const bool loose =
          data.origin == Origin::kHook && (scratch.contains(data.ref) || !HasFoothold(release_, data.ref.ns));
      if (!by_marks && !loose) NameData(data);
    }
    // With its pod dead, nothing else keeps Helm 3 from deleting the ClusterRole, and the guard with it.
    for (const ManifestObject& object : contents.objects) {
      if (IsOwnRelease(release_) && object.ref.name == kOwnName && object.ref.kind != "PriorityClass")
        entries.push_back(EntryFor(PolicyRule::kData, catalog_.Scoped(object.ref)));
    }
    // No webhook is called for these, so only what neither a prune nor a clean-up can touch is named.
    const Revision* good = release_.LastGood();
    std::set<ObjectRef> settled;
    for (const ManifestObject& object : (good == nullptr ? contents : good->record.contents).objects) {
      if (IsWebhookConfiguration(object.ref)) settled.insert(catalog_.Scoped(object.ref));
    }
    for (const ManifestObject& object : contents.objects) {
      if (!IsWebhookConfiguration(object.ref) || IsNamedByPermit(snapshot_, object.ref)) continue;
      const ObjectRef ref = catalog_.Scoped(object.ref);
      if (settled.contains(ref) && sighted_.contains(ref))
        entries.push_back(EntryFor(PolicyRule::kData, ref));
    }
  }

  // Its objects lack Helm's marks, and nothing lists its delete hooks before they are created.
  void ProtectTracked() {
    for (const DataObject& data : release_.ledger.data) NameData(data);
    const Tracking& tracking = *release_.tracking;
    if (tracking.present)
      entries.push_back(
          {tracking.label.empty() ? PolicyRule::kTracked : PolicyRule::kLabelled, "", tracking.id});
  }

  const ReleaseSnapshot& snapshot_;
  const Release& release_;
  const LiveData& live_;
  const Catalog& catalog_;
  std::map<ObjectRef, std::string> sighted_;
  int absent_claims_ = 0;
};

}  // namespace

void GuardPlanner::Pass(const ReleaseKey& key, const LiveObject& object, Time now) {
  const std::string& place = PlaceOf(object.ref);
  // A key may come from marks, which are anyone's text.
  const ReleaseKey payer = releases_.contains(key) ? key : ReleaseKey{place, ""};
  changed_ |=
      passes_.insert_or_assign({payer, {PolicyRule::kPass, place, object.uid}}, Passed{now + kPassLifetime})
          .second;
}

void GuardPlanner::EndPassesOfEarlierInstall(const Release& release) {
  auto pass = passes_.lower_bound({release.key, {PolicyRule::kPass}});
  while (pass != passes_.end() && pass->first.first == release.key) {
    std::optional<std::string>& install = pass->second.install;
    if (!install) install = CurrentInstall(release);
    const bool ended = release.HasRecords() && install != CurrentInstall(release);
    changed_ |= ended;
    pass = ended ? passes_.erase(pass) : std::next(pass);
  }
}

const GuardPlan& GuardPlanner::Plan(std::span<const ReleaseSnapshot> snapshots,
                                    std::shared_ptr<const LiveData> live,
                                    std::shared_ptr<const Catalog> catalog, Time now) {
  const std::shared_ptr<const LiveData> earlier = std::exchange(live_, std::move(live));
  const bool same_catalog = catalog == catalog_;
  catalog_ = std::move(catalog);
  plan_.next_change = Time::max();
  std::map<ReleaseKey, Planned> before = std::exchange(releases_, {});
  for (const ReleaseSnapshot& snapshot : snapshots) {
    const ReleaseKey& key = snapshot.release->key;
    if (key.ns == kSystemNamespace && !GuardsData(key, snapshot.settings)) continue;
    EndPassesOfEarlierInstall(*snapshot.release);
    auto known = before.extract(key);
    Planned& planned = known ? releases_.insert(releases_.end(), std::move(known))->second : releases_[key];
    const bool plain =
        snapshot.permits.empty() && snapshot.refused_users.empty() && !snapshot.release->removal;
    if (same_catalog && plain && planned.release == snapshot.release &&
        planned.level == snapshot.settings.level &&
        (earlier == live_ || !BearsOnLedger(*snapshot.release, *earlier, *live_)))
      continue;
    ReleasePlanner fresh(snapshot, *live_, *catalog_);
    changed_ |= fresh.entries != planned.entries || fresh.scope != planned.scope;
    planned = {plain ? snapshot.release : nullptr, snapshot.settings.level, std::move(fresh.entries),
               std::move(fresh.scope)};
    for (const Permit& permit : snapshot.permits) {
      if (permit.expires > now) plan_.next_change = std::min(plan_.next_change, permit.expires);
    }
  }
  changed_ |= !before.empty();
  changed_ |= std::erase_if(passes_, [&](const auto& pass) { return pass.second.expires <= now; }) > 0;
  for (const auto& [pass, passed] : passes_) plan_.next_change = std::min(plan_.next_change, passed.expires);
  if (std::exchange(changed_, false)) Assemble();
  return plan_;
}

void GuardPlanner::Assemble() {
  PolicyEntries entries;
  GuardScope& scope = plan_.scope = {};
  for (const auto& [key, planned] : releases_) {
    if (!planned.entries.empty()) entries.emplace_hint(entries.end(), key, planned.entries);
    for (const auto kinds :
         {&GuardScope::object_kinds, &GuardScope::hook_kinds, &GuardScope::policy_hook_kinds})
      (scope.*kinds).insert((planned.scope.*kinds).begin(), (planned.scope.*kinds).end());
    scope.tracking_labels.insert(planned.scope.tracking_labels.begin(), planned.scope.tracking_labels.end());
  }
  for (const auto& pass : std::views::keys(passes_)) {
    std::vector<PolicyEntry>& own = entries[pass.first];
    own.insert(std::ranges::upper_bound(own, pass.second), pass.second);
  }
  PolicyParameter parameter = Encode(entries, kPlannedParameterBytes, plan_.left_out);
  if (parameter != *plan_.parameter)
    plan_.parameter = std::make_shared<const PolicyParameter>(std::move(parameter));
}

}  // namespace belay::core
