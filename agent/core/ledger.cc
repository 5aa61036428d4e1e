#include "agent/core/ledger.h"

#include "agent/core/crd_installers.h"
#include "agent/core/marks.h"
#include "agent/core/membership.h"

namespace belay::core {
namespace {

// Bounds what a stream of forged records can make the journal hold.
constexpr std::size_t kMaxLedgerEntries = 10'000;

void ForEachListed(const Contents& contents, auto visit) {
  for (const ManifestObject& object : contents.objects) visit(object, Origin::kManifest);
  for (const Hook& hook : contents.hooks) visit(hook.object, Origin::kHook);
  for (const ManifestObject& crd : contents.crds) {
    if (IsCrd(crd.ref)) visit(crd, Origin::kCrdFolder);
  }
}

void ForEachCurrent(const Release& release, auto visit) {
  if (release.tracking) {
    // No engine marks a CRD, so one counts as if a chart's crds/ folder had it.
    for (const ManifestObject& object : release.tracking->objects)
      visit(object, IsCrd(object.ref) ? Origin::kCrdFolder : Origin::kManifest);
    return;
  }
  const Revision* newest = release.Newest();
  if (const Revision* deployed = release.Deployed(); deployed != nullptr && deployed != newest)
    ForEachListed(deployed->record.contents, visit);
  if (newest != nullptr) ForEachListed(newest->record.contents, visit);
}

class LedgerUpdate {
 public:
  LedgerUpdate(Release& release, const Settings& settings, const LiveData& live)
      : release_(release), ledger_(release.ledger), settings_(settings), live_(live) {
    for (std::size_t index = 0; index < ledger_.data.size(); ++index)
      positions_.emplace(ledger_.data[index].ref, index);
    ForEachCurrent(release, [&](const ManifestObject& object, Origin) { current_.Insert(object.ref); });
  }

  void Run() && {
    StampNamespace();
    AddListed();
    if (!release_.tracking) AddFormer();
    AddUnlisted();
    for (DataObject& data : ledger_.data) {
      if (IsClaim(data.ref)) FollowClaim(data);
      if (data.origin == Origin::kCrdFolder) FollowCrd(data);
    }
    Prune();
  }

 private:
  void StampNamespace() {
    const NamespaceData* home = live_.In(release_.key.ns);
    if (home == nullptr || home->uid.empty()) return;
    // The watch on namespaces may be ahead of that on records, or behind it.
    for (Revision& revision : release_.revisions) {
      if (revision.presence == Presence::kLive && revision.record.created >= home->created)
        revision.namespace_uid = home->uid;
    }
  }

  DataObject* Find(const ObjectRef& ref) {
    const std::size_t* position = FindOrNull(positions_, ref);
    return position == nullptr ? nullptr : &ledger_.data[*position];
  }

  // Null when the ledger is full. The pointer lasts until the next call.
  DataObject* Add(const ObjectRef& ref, Origin origin, int revision = 0) {
    if (DataObject* known = Find(ref)) return known;
    if (ledger_.data.size() >= kMaxLedgerEntries) return nullptr;
    positions_.emplace(ref, ledger_.data.size());
    return &ledger_.data.emplace_back(DataObject{ref, origin, revision});
  }

  using Holders = std::vector<std::pair<std::string, const ClaimHolder*>>;  // With their claims' namespaces.

  // A manifest cannot show that a custom kind is cluster-scoped.
  Holders HoldersNamed(const ObjectRef& ref) const {
    Holders found;
    const auto look = [&](const std::string& ns, const ObjectRef& name) {
      const NamespaceData* data = live_.In(ns);
      if (const ClaimHolder* holder = data == nullptr ? nullptr : FindOrNull(data->holders, name))
        found.emplace_back(ns, holder);
    };
    if (!ref.ns.empty()) look(ref.ns, ref);
    for (const std::string& ns : live_.with_cluster_holders) look(ns, {ref.group, ref.kind, "", ref.name});
    return found;
  }

  bool IsDataByKind(const ObjectRef& ref, Origin origin) const {
    const GroupKind kind = ref.group_kind();
    const auto names_it = [&](const GroupKind& named) {
      return named == kind || (named.kind == "*" && origin == Origin::kManifest);
    };
    return IsDataKind(ref) || std::ranges::any_of(settings_.data_kinds, names_it);
  }

  TakenClaims ClaimsOf(const Holders& holders) const {
    TakenClaims taken{.revision = release_.revisions.empty() ? 0 : release_.NewestKnown()->record.revision};
    for (const auto& [ns, holder] : holders) {
      for (const std::string& name : std::views::keys(holder->claims)) {
        const Time created = live_.FindClaim(taken.refs.emplace_back(ClaimRef(ns, name)))->created;
        taken.oldest = std::min(created, taken.oldest.value_or(created));
      }
    }
    return taken;
  }

  // It takes a later revision, since an operator that replaces its only claim leaves a moment with none.
  bool HasOutlivedItsClaims(const DataObject& data) const {
    return data.takes && live_.In(release_.key.ns) != nullptr && release_.Status() == HelmStatus::kDeployed &&
           release_.Newest()->record.revision > data.takes->revision &&
           std::ranges::none_of(data.takes->refs, [&](const ObjectRef& ref) {
             return live_.In(ref.ns) == nullptr || live_.FindClaim(ref) != nullptr;
           });
  }

  void Consider(const ObjectRef& ref, Origin origin, int revision) {
    const auto holders = HoldersNamed(ref);
    // A hook's Job comes and goes, with whatever it owns.
    const bool takes_claims =
        !(origin == Origin::kHook && IsJobOrPod(ref)) &&
        std::ranges::any_of(holders, [](const auto& each) { return each.second->takes_claims; });
    const bool is_data = takes_claims || IsDataByKind(ref, origin);
    const DataObject* known = Find(ref);
    const bool by_default = !is_data && (known == nullptr || known->by_default);
    if (is_data ||
        (settings_.default_data_kinds && settings_.default_data_kinds->contains(ref.group_kind()))) {
      DataObject* data = Add(ref, origin, revision);
      if (data != nullptr) data->by_default = by_default;
      if (data != nullptr && (revision != 0 || !IsListed(data->origin))) data->origin = origin;
      if (data != nullptr && !IsClaim(ref))
        data->keep = std::ranges::any_of(holders, [](const auto& each) { return each.second->keep; });
      if (data != nullptr && takes_claims) data->takes = ClaimsOf(holders);
      if (data != nullptr && !takes_claims && !holders.empty()) data->takes.reset();
    } else if (known != nullptr && (by_default || !holders.empty() || HasOutlivedItsClaims(*known))) {
      harmless_.insert(ref);
    }
    for (const auto& [ns, holder] : holders) {
      if (IsOwnHolder(ref, *holder)) AddHeld(ns, *holder);
    }
  }

  // Only a StatefulSet's marks are watched. Those of other holders may have changed since they were read.
  bool IsOwnHolder(const ObjectRef& ref, const ClaimHolder& holder) {
    const DataObject* data = Find(ref);
    if (data != nullptr && data->existence == Existence::kForeign) return false;
    if (holder.mark == release_.mark() || (data != nullptr && data->uid == holder.uid)) return true;
    return !holder.mark && FindBy(ledger_.sightings, &Sighting::uid, holder.uid) != nullptr;
  }

  void AddHeld(const std::string& ns, const ClaimHolder& holder) {
    for (const auto& [name, tie] : holder.claims) {
      const ObjectRef ref = ClaimRef(ns, name);
      const Claim& claim = *live_.FindClaim(ref);
      if (claim.mark && claim.mark != release_.mark() && claim.mark->ns == ns && claim.owners.empty())
        continue;
      DataObject* data = Add(ref, tie.origin);
      if (data == nullptr || (IsListed(data->origin) && data->MayExist())) continue;
      // The release's own StatefulSet outweighs an owner above it.
      if (!held_.insert(ref).second && tie.origin == Origin::kOwner) continue;
      data->origin = tie.origin;
      data->scaled_away = tie.scaled_away && !claim.keep;
      data->may_go = data->may_go && data->uid == claim.uid;
      data->uid = claim.uid;
    }
  }

  void AddListed() {
    if (release_.tracking) {
      return ForEachCurrent(
          release_, [&](const ManifestObject& object, Origin origin) { Consider(object.ref, origin, 0); });
    }
    for (Revision& revision : release_.revisions) {
      const Record& record = revision.record;
      const bool current = &revision == release_.Newest() || &revision == release_.Deployed();
      revision.in_ledger = revision.in_ledger && !current;
      // What an uninstall left in the history is no part of the install that followed it.
      if (revision.in_ledger || record.status == HelmStatus::kUninstalled) continue;
      if (revision.presence != Presence::kLive && !release_.HasRecords()) continue;
      ForEachListed(record.contents, [&](const ManifestObject& object, Origin origin) {
        Consider(object.ref, origin, record.revision);
      });
    }
  }

  void AddFormer() {
    std::vector<FormerObject>& former = ledger_.former;
    if (release_.Newest() != nullptr) {
      std::erase_if(former, [&](const FormerObject& object) { return current_.Contains(object.ref); });
      ObjectSet known = current_;
      for (const FormerObject& object : former) known.Insert(object.ref);
      // The newest word on `keep` counts.
      for (Revision& revision : std::views::reverse(release_.revisions)) {
        if (revision.in_ledger || &revision == release_.Newest() || &revision == release_.Deployed() ||
            revision.record.contents == Contents{})
          continue;
        revision.in_ledger = true;
        if (revision.record.status == HelmStatus::kUninstalled) continue;
        ForEachListed(revision.record.contents, [&](const ManifestObject& object, Origin origin) {
          if (known.Contains(object.ref) || former.size() >= kMaxLedgerEntries) return;
          known.Insert(object.ref);
          former.push_back({object.ref, origin, object.keep});
        });
      }
    }
    for (const FormerObject& object : former) Consider(object.ref, object.origin, 0);
  }

  void AddUnlisted() {
    for (const Sighting& made : ledger_.made_by_hooks) {
      const Claim* claim = IsClaim(made.ref) ? live_.FindClaim(made.ref) : nullptr;
      if (claim == nullptr || claim->uid != made.uid || !claim->owners.empty() || Find(made.ref) != nullptr)
        continue;
      if (DataObject* data = Add(made.ref, Origin::kMadeByHook)) data->uid = made.uid;
    }
    for (const Sighting& orphan : release_.trash.orphans) {
      const Claim* claim = live_.FindClaim(orphan.ref);
      if (claim == nullptr || claim->uid != orphan.uid || !claim->owners.empty()) continue;
      if (DataObject* data = Add(orphan.ref, Origin::kOwner)) data->uid = orphan.uid;
    }
    if (!live_.crds || !release_.IsInstalled()) return;
    for (const auto& [name, crd] : *live_.crds) {
      if (crd.installer == release_.key) Add(CrdRef(name), Origin::kCrdFolder);
    }
  }

  // Marks move an object only to a release that lists it, and so is there to guard it.
  bool HasMoved(const ObjectRef& ref, const std::optional<ReleaseKey>& mark,
                const NamespaceData& place) const {
    return mark && mark != release_.mark() && !place.unadopted.contains(ref);
  }

  bool IsOwnClaim(const DataObject& data, const Claim& claim, const NamespaceData& place) const {
    if (held_.contains(data.ref)) return true;
    if (IsListed(data.origin) && (release_.tracking || claim.mark == release_.mark())) return true;
    if (data.uid != claim.uid)
      return data.origin == Origin::kHook && claim.hook && !claim.mark && HasFoothold(release_, data.ref.ns);
    if (HasMoved(data.ref, claim.mark, place)) return false;
    return IsListed(data.origin) || std::ranges::none_of(place.holders, [&](const auto& each) {
             const auto& [ref, holder] = each;
             return HasMoved(ref, holder.mark, place) && holder.claims.contains(data.ref.name);
           });
  }

  void FollowClaim(DataObject& data) const {
    const NamespaceData* place = live_.In(data.ref.ns);
    if (place == nullptr) return;
    const Claim* claim = live_.FindClaim(data.ref);
    if (claim == nullptr || !IsOwnClaim(data, *claim, *place)) {
      data.existence = claim == nullptr ? Existence::kGone : Existence::kForeign;
      data.keep = false;
      return;
    }
    data.may_go = (data.may_go && data.uid == claim->uid) || !claim->owners.empty();
    data.existence = Existence::kLive;
    data.uid = claim->uid;
    data.volume = claim->volume;
    data.keep = claim->keep;
  }

  // A record can list anyone's CRD, so its word needs proof that its writer made this one, or could have.
  void FollowCrd(DataObject& data) const {
    if (!live_.crds) return;
    const LiveCrd* crd = live_.FindCrd(data.ref.name);
    if (crd == nullptr) {
      data.existence = Existence::kGone;
      return;
    }
    const bool installed_it = crd->installer ? crd->installer == release_.key && release_.Find(1) != nullptr
                                             : WasInstalledJustAfter(release_, *crd);
    const bool misjudged = data.since_revision == 0 && !current_.Contains(data.ref) && crd->installer &&
                           crd->installer != release_.key;
    const bool has_proof = data.uid == crd->uid || installed_it || HasClusterFoothold(release_);
    const bool own =
        crd->mark ? crd->mark == release_.mark() : release_.tracking || (has_proof && !misjudged);
    data.existence = own ? Existence::kLive : Existence::kForeign;
    data.keep = own && crd->keep;
    if (own) data.uid = crd->uid;
  }

  // Data that went without authority stays on the ledger, and so keeps the release Protected.
  bool IsOver(const DataObject& data) const {
    if (harmless_.contains(data.ref)) return true;
    if (data.MayExist()) return false;
    const bool accounted_for = data.existence == Existence::kForeign || data.uid.empty() || data.may_go ||
                               !data.IsGuarded() || release_.removal;
    if (!IsListed(data.origin)) return accounted_for;
    const bool settled =
        release_.tracking ? release_.HasRecords() : release_.Status() == HelmStatus::kDeployed;
    const LiveCrd* crd = IsCrd(data.ref) ? live_.FindCrd(data.ref.name) : nullptr;
    return accounted_for && settled && !current_.Contains(data.ref) &&
           (crd == nullptr || crd->installer != release_.key);
  }

  void Prune() {
    std::erase_if(ledger_.data, [this](const DataObject& data) { return IsOver(data); });
    std::erase_if(ledger_.missing, [this](const ObjectRef& ref) { return !current_.Contains(ref); });
  }

  Release& release_;
  Ledger& ledger_;
  const Settings& settings_;
  const LiveData& live_;
  std::map<ObjectRef, std::size_t> positions_;  // In the ledger's data.
  ObjectSet current_;
  std::set<ObjectRef> held_;  // The claims that the release's holders have now.
  std::set<ObjectRef>
      harmless_;  // They no longer take claims along, or the default policy has dropped their kind.
};

// What may have outlasted a removal with the release's marks. A read weeds out the rest.
std::vector<FormerObject> LeftByRemoval(const Release& release) {
  if (release.tracking || release.revisions.empty() || !release.removal ||
      release.removal->authority.kind == Authority::Kind::kNamespaceDeleted)
    return {};
  std::vector<FormerObject> left;
  ObjectSet known;
  const auto add = [&](const ObjectRef& ref, bool keep) {
    // Data that has gone would make the next install Protected.
    const DataObject* data = release.FindData(ref);
    const bool gone = data == nullptr ? IsDataKind(ref)
                                      : data->existence != Existence::kLive && !(keep && data->MayExist());
    if (gone || known.Contains(ref)) return;
    known.Insert(ref);
    left.push_back({ref, Origin::kManifest, keep});
  };
  // Nothing has read these since, and only claims are watched.
  const auto was_deleted = [&, &removal = *release.removal](const ManifestObject& object) {
    const DataObject* data = IsClaim(object.ref) ? nullptr : release.FindData(object.ref);
    if (data == nullptr || removal.let_go || object.keep || data->keep || data->read_keep) return false;
    return removal.authority.kind != Authority::Kind::kConfirmedPlan ||
           FindBy(removal.objects, &Sighting::uid, data->uid) != nullptr;
  };
  for (const ManifestObject& object : release.NewestKnown()->record.contents.objects) {
    if (!was_deleted(object)) add(object.ref, object.keep);
  }
  for (const FormerObject& object : release.ledger.former) {
    if (object.origin == Origin::kManifest) add(object.ref, object.keep);
  }
  return left;
}

}  // namespace

void UpdateLedger(Release& release, const Settings& settings, const LiveData& live) {
  UpdateMark(release, live);
  LedgerUpdate(release, settings, live).Run();
}

bool BearsOnLedger(const Release& release, const LiveData& before, const LiveData& after) {
  if (before.scope != after.scope || before.crds != after.crds || before.mark_owners != after.mark_owners ||
      before.with_cluster_holders != after.with_cluster_holders)
    return true;
  const auto differs = [&](const std::string& ns) { return before.In(ns) != after.In(ns); };
  bool bears = differs(release.key.ns) || std::ranges::any_of(after.with_cluster_holders, differs);
  const auto look = [&](const auto& entry, auto...) {
    bears = bears || (entry.ref.ns != release.key.ns && differs(entry.ref.ns));
  };
  ForEachCurrent(release, look);
  std::ranges::for_each(release.ledger.data, look);
  std::ranges::for_each(release.ledger.former, look);
  std::ranges::for_each(release.ledger.made_by_hooks, look);
  return bears;
}

void ClearLedger(Release& release, const Record& first) {
  const auto is_inherited = [&](const DataObject& data) {
    // An uninstall leaves these claims, and with no marks they have nothing else to guard them.
    if (IsClaim(data.ref)) return data.origin != Origin::kManifest && data.existence == Existence::kLive;
    // Helm finds such a CRD in place, so nothing would show whose it is.
    const bool in_chart = data.since_revision == 0
                              ? first.has_subcharts
                              : FindBy(first.contents.crds, &ManifestObject::ref, data.ref) != nullptr;
    return data.origin == Origin::kCrdFolder && data.existence == Existence::kLive && in_chart;
  };
  // What hooks made outlasts an uninstall too, and nothing else leads to it.
  release.ledger = {.data = Filtered(release.ledger.data, is_inherited),
                    .former = LeftByRemoval(release),
                    .made_by_hooks = std::move(release.ledger.made_by_hooks)};
  release.level = Level::kObserved;
  for (Revision& revision : release.revisions) revision.in_ledger = true;
}

ObjectSet ObjectsListed(const Release& release) {
  ObjectSet listed;
  for (const FormerObject& object : release.ledger.former) listed.Insert(object.ref);
  ForEachCurrent(release, [&](const ManifestObject& object, Origin) { listed.Insert(object.ref); });
  return listed;
}

bool EverListed(const Release& release, const ObjectRef& ref) {
  bool listed = std::ranges::any_of(release.ledger.former,
                                    [&](const FormerObject& object) { return SameObject(object.ref, ref); });
  ForEachCurrent(
      release, [&](const ManifestObject& object, Origin) { listed = listed || SameObject(object.ref, ref); });
  // Its records may have just been let go.
  return listed ||
         (!release.revisions.empty() && release.revisions.back().record.contents.FindObject(ref) != nullptr);
}

}  // namespace belay::core
