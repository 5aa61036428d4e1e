#include "agent/core/teardown.h"

#include <deque>

#include "agent/core/teardown_evidence.h"

namespace belay::teardown {
namespace {

constexpr const char* kMarkedKeep = "it is marked helm.sh/resource-policy: keep";
constexpr const char* kRetained = "its reclaim policy is Retain, so its data outlasts its claim";

std::string TakesKept(const Found& kept) {
  return fmt::format("it would take {} along, which is marked helm.sh/resource-policy: keep",
                     kept.object.ref);
}

bool IsController(const Part& part) {
  return IsWorkload(part.ref) && part.ref.group != "batch" && part.source != Source::kHook &&
         part.source != Source::kHookConfigMap && part.source != Source::kEarlierDependant;
}

// Whether `found` is a reason to keep its namespace, once the objects in `going` have gone.
bool Occupies(const Found& found, const ReleaseKey& release, const std::set<std::string>& going) {
  const LiveObject& object = found.object;
  if (going.contains(object.uid) || found.ambient || found.record_of == release) return false;
  // A dependant's owner decides for it, unless that owner may live outside the namespace.
  const bool follows_owner =
      !object.owners.empty() && !IsClaim(object.ref) &&
      std::ranges::all_of(object.owners, [&](const OwnerRef& owner) {
        return going.contains(owner.uid) || IsWorkload(owner.ref) || owner.ref.kind == "Service";
      });
  return !follows_owner;
}

// Whether `found` is a webhook configuration or an APIService that calls nothing but `services`.
bool CallsOnly(const Found& found, const std::set<ObjectRef>& services) {
  return IsExtension(found.object.ref) && !found.calls_url && !found.services.empty() &&
         std::ranges::includes(services, found.services);
}

struct Decision {
  const Found* found = nullptr;
  Fate fate = Fate::kForeign;
  std::string why;
  Source source = Source::kManifest;
  bool listed = false;
  bool operated = false;
  std::pair<Stage, int> place{};  // With its rank in a policy's list.

  bool goes() const { return fate >= Fate::kDeleted; }
};

class Planner {
 public:
  Planner(const Survey& survey, const Options& options)
      : survey_(survey), composition_(survey.composition), options_(options) {
    for (const auto& [ref, found] : survey.objects) {
      by_kind_[ref.group_kind()].push_back(&found);
      for (const OwnerRef& owner : found.object.owners) dependants_[owner.uid].push_back(&found);
    }
  }

  Plan Make() && {
    JudgeParts();
    for (const auto& [kind, crd] : own_crds_) JudgeInstances(kind, *crd);
    FollowOwners();
    JudgeExtensions();
    for (auto& [ref, decision] : decisions_) {
      if (decision.fate == Fate::kDeleted && IsVolume(ref)) KeepIfUsed(decision, VolumeUser(*decision.found));
    }
    for (auto& [ref, decision] : decisions_) {
      if (decision.fate == Fate::kDeleted && IsCrd(ref)) KeepIfUsed(decision, CrdUser(*decision.found));
      if (decision.fate == Fate::kDeleted && IsNamespace(ref)) KeepIfUsed(decision, NamespaceUser(ref.name));
    }
    Arrange();
    AccountForVolumes();
    return std::move(plan_);
  }

 private:
  bool Goes(const Found& found) const { return plan_.going.contains(found.object.uid); }

  void Decide(Decision decision) {
    if (decision.goes() && options_.abandoned.contains(decision.found->object.uid)) {
      decision.fate = Fate::kWithheld;
      decision.why = "it is blocked";
    }
    if (decision.goes()) plan_.going.insert(decision.found->object.uid);
    decisions_[decision.found->object.ref] = std::move(decision);
  }

  // A claim or a volume that is marked keep, and would be deleted after `owner`; or null.
  const Found* KeptDataBelow(const Found& owner) const {
    std::vector<const Found*> below = {&owner};
    for (std::size_t next = 0; next < below.size(); ++next) {
      const Found* volume =
          FindOrNull(survey_.objects, ObjectRef{"", "PersistentVolume", "", below[next]->volume});
      if (volume != nullptr && volume->object.keep && !volume->retained) return volume;
      const auto* dependants = FindOrNull(dependants_, below[next]->object.uid);
      if (dependants == nullptr) continue;
      for (const Found* dependant : *dependants) {
        if (IsClaim(dependant->object.ref) && dependant->object.keep) return dependant;
        if (!IsPod(dependant->object.ref) && !Contains(below, dependant)) below.push_back(dependant);
      }
    }
    return nullptr;
  }

  void JudgeParts() {
    std::set<ObjectRef> marked_keep;
    std::map<ObjectRef, int> ranks;
    for (const Part& part : composition_.parts) {
      if (part.keep) marked_keep.insert(part.ref);
      if (part.source == Source::kPolicy) ranks.emplace(part.ref, part.rank);
      const Found* live = FindOrNull(survey_.objects, part.ref);
      if (part.former && live == nullptr) continue;
      if (IsController(part)) plan_.controllers.insert(part.ref);
      if (live == nullptr) {
        const bool was_ours = part.source == Source::kManifest || part.source == Source::kEarlierDependant;
        if (was_ours && IsCore(part.ref, "Service")) plan_.services.insert(part.ref);
        continue;
      }
      const Found& found = *live;
      std::optional<Judgement> judgement = Judge(part, found, composition_, options_);
      if (!judgement) continue;
      const bool keep = found.object.keep || marked_keep.contains(part.ref);
      if (keep && judgement->fate != Fate::kForeign && judgement->fate != Fate::kCollected) {
        const bool by_helm = found.object.keep || found.tracked_by.engine.empty();
        judgement = {Fate::kUnconfirmed, by_helm
                                             ? std::string(kMarkedKeep)
                                             : found.tracked_by.engine + " is told not to delete it unasked"};
      }
      if (const Found* kept = judgement->fate == Fate::kDeleted ? KeptDataBelow(found) : nullptr) {
        judgement = {Fate::kUnconfirmed, TakesKept(*kept)};
      }
      if (found.held && judgement->fate == Fate::kDeleted) judgement = {Fate::kWithheld, kHeldForTrash};
      const auto earlier = decisions_.find(part.ref);
      if (earlier != decisions_.end() && earlier->second.fate >= judgement->fate) continue;
      if (found.defines && judgement->fate >= Fate::kWithheld) own_crds_[*found.defines] = &found;
      Decide({.found = &found,
              .fate = judgement->fate,
              .why = judgement->why,
              .source = part.source,
              .listed = !part.former && (part.source == Source::kManifest || part.source == Source::kHook)});
    }
    for (auto& [ref, decision] : decisions_) {
      decision.operated =
          own_crds_.contains(ref.group_kind()) || decision.source == Source::kEarlierDependant;
      const auto rank = ranks.find(ref);
      const Source source = rank == ranks.end() ? decision.source : Source::kPolicy;
      const Stage stage = IsNamespace(ref) && ref.name == composition_.release.ns
                              ? Stage::kHome
                              : StageOf(*decision.found, source, decision.operated);
      decision.place = {stage, stage == Stage::kListed ? rank->second : 0};
    }
  }

  // Why an instance that is no part of the release must stay; empty when nobody else claims it.
  std::string ClaimOn(const Found& instance) const {
    const std::string owner = OtherOwner(instance, composition_.mark());
    if (!owner.empty()) return "it belongs to " + owner;
    if (const auto* sharer = FindOrNull(composition_.shared, instance.object.ref))
      return *sharer + " uses it too";
    if (composition_.uninstalled && instance.object.created > *composition_.uninstalled) {
      return "it was made after the release was uninstalled";
    }
    if (const Found* kept = KeptDataBelow(instance)) return TakesKept(*kept);
    return instance.object.keep ? kMarkedKeep : "";
  }

  // Users' resources go only when they could not go later: their finalizers need the operator, or their CRD
  // is to go.
  void JudgeInstances(const GroupKind& kind, const Found& crd) {
    const std::vector<const Found*>& instances = by_kind_[kind];
    const bool crd_goes =
        Goes(crd) && std::ranges::all_of(instances, [&](const Found* instance) {
          const LiveObject& object = instance->object;
          return Goes(*instance) || (ClaimOn(*instance).empty() && !decisions_.contains(object.ref) &&
                                     !options_.abandoned.contains(object.uid));
        });
    const bool operator_goes = std::ranges::any_of(plan_.controllers, [&](const ObjectRef& ref) {
      return decisions_.contains(ref) && decisions_.at(ref).goes();
    });
    for (const Found* instance : instances) {
      const LiveObject& object = instance->object;
      if (decisions_.contains(object.ref)) continue;
      Decision decision{.found = instance, .operated = true, .place = {Stage::kDependants, 0}};
      if (decision.why = ClaimOn(*instance); !decision.why.empty()) {
        decision.fate = Fate::kForeign;
      } else if (!object.owners.empty() && !object.terminating) {
        decision.why = ToString(object.owners.front().ref) + " owns it";
      } else if (HasCustomFinalizer(object) && (operator_goes || object.terminating)) {
        decision.fate = Fate::kDeleted;
        decision.why = "its finalizers need the release's operator";
      } else if (crd_goes || IsConfirmed(object.ref, options_)) {
        decision.fate = Fate::kDeleted;
        decision.why = crd_goes ? "its CRD is to go" : "it was confirmed";
      } else {
        decision.why = "it is a user's resource, and its CRD stays";
      }
      Decide(std::move(decision));
    }
  }

  // The garbage collector takes an object once all of its owners have gone.
  void FollowOwners() {
    std::deque<const Decision*> owners;
    for (const auto& [ref, decision] : decisions_) {
      if (decision.goes()) owners.push_back(&decision);
    }
    // Later owners go first, so that a dependant of several is awaited with the last of them.
    std::ranges::sort(owners, std::greater(), &Decision::place);
    while (!owners.empty()) {
      const Decision& owner = *owners.front();
      owners.pop_front();
      for (const Found* dependant : dependants_[owner.found->object.uid]) {
        if (Collect(*dependant, owner)) owners.push_front(&decisions_.at(dependant->object.ref));
      }
    }
  }

  bool Collect(const Found& dependant, const Decision& owner) {
    const LiveObject& object = dependant.object;
    const bool orphaned =
        std::ranges::all_of(object.owners, [&](const OwnerRef& o) { return plan_.going.contains(o.uid); });
    if (!orphaned || options_.abandoned.contains(object.uid)) return false;
    if (Goes(dependant)) {
      // An operator would only make a listed resource again while its owner lives.
      const Decision& own = decisions_.at(object.ref);
      if (own.fate == Fate::kCollected || own.place.first != Stage::kListed || own.listed) return false;
    }
    const std::string why = ToString(owner.found->object.ref) + " owns it";
    if (IsDataKind(object.ref) || object.keep || !OtherOwner(dependant, composition_.mark()).empty()) {
      plan_.warnings.push_back(fmt::format("{} goes too: {}", object.ref, why));
    }
    Decide({.found = &dependant,
            .fate = Fate::kCollected,
            .why = why,
            .operated = owner.operated || own_crds_.contains(object.ref.group_kind()),
            .place = owner.place});
    return true;
  }

  void JudgeExtensions() {
    for (const auto& [ref, decision] : decisions_) {
      if (decision.goes() && IsCore(ref, "Service")) plan_.services.insert(ref);
    }
    for (const auto& [ref, found] : survey_.objects) {
      const ObjectRef* service =
          FindIf(found.services, [&](const ObjectRef& s) { return plan_.services.contains(s); });
      if (service == nullptr || Goes(found)) continue;
      if (CallsOnly(found, plan_.services) && !decisions_.contains(ref) && ClaimOn(found).empty()) {
        Decide({.found = &found,
                .fate = Fate::kDeleted,
                .why = "it calls the release's " + ToString(*service),
                .place = {StageOf(found, Source::kManifest, false), 0}});
      } else {
        plan_.warnings.push_back(fmt::format("{} stays, and calls {}, which goes", ref, *service));
      }
    }
  }

  std::string CrdUser(const Found& crd) {
    if (!crd.defines) return "its kind is unknown";
    if (const auto* why = FindOrNull(survey_.unread, *crd.defines))
      return "its instances cannot be listed: " + *why;
    for (const Found* instance : by_kind_[*crd.defines]) {
      if (Goes(*instance)) continue;
      const std::string owner = OtherOwner(*instance, composition_.mark());
      return ToString(instance->object.ref) + (owner.empty() ? "" : " of " + owner) + " still uses it";
    }
    return "";
  }

  std::string VolumeUser(const Found& volume) const {
    const std::optional<Sighting>& bound = volume.object.claim;
    const Found* claim = bound ? FindOrNull(survey_.objects, bound->ref) : nullptr;
    const bool stays =
        claim != nullptr && claim->object.uid == bound->uid && !Goes(*claim) && !claim->object.terminating;
    return stays ? ToString(bound->ref) + " stays, and is bound to it" : "";
  }

  std::string NamespaceUser(const std::string& ns) const {
    if (const auto* why = FindOrNull(survey_.unread_namespaces, ns)) return "it may not be empty: " + *why;
    for (const auto& [ref, found] : survey_.objects) {
      if (ref.ns == ns && Occupies(found, composition_.release, plan_.going))
        return "it holds " + ToString(ref);
    }
    return "";
  }

  void KeepIfUsed(Decision& decision, const std::string& use) {
    if (use.empty()) return;
    decision.fate = Fate::kWithheld;
    decision.why = use;
    plan_.going.erase(decision.found->object.uid);
  }

  // Waiting for the rest would cost time, and protect nothing.
  bool IsWorthAwaiting(const Found& found) const {
    const ObjectRef& ref = found.object.ref;
    if (IsPod(ref)) return found.running;
    return !found.object.finalizers.empty() || IsExtension(ref) || IsNamespace(ref) || IsClaim(ref) ||
           own_crds_.contains(ref.group_kind());
  }

  void Arrange() {
    std::map<std::pair<Stage, int>, Wave> waves;
    for (const auto& [ref, decision] : decisions_) {
      if (!decision.goes()) {
        const bool stranded = own_crds_.contains(ref.group_kind()) && !plan_.controllers.empty() &&
                              HasCustomFinalizer(decision.found->object);
        plan_.kept.push_back(
            {ref, decision.why + (stranded ? "; nothing will be left to clear its finalizers" : ""),
             decision.fate != Fate::kForeign});
        continue;
      }
      if (decision.fate == Fate::kCollected && !IsWorthAwaiting(*decision.found)) continue;
      Wave& wave = waves[decision.place];
      wave.stage = decision.place.first;
      (decision.fate == Fate::kDeleted ? wave.deletes : wave.awaited)
          .push_back({*decision.found, decision.why, decision.operated, decision.listed, wave.stage});
    }
    for (auto& [place, wave] : waves) plan_.waves.push_back(std::move(wave));
    Append(plan_.warnings, composition_.warnings);
    for (const auto& [kind, why] : survey_.unread) {
      plan_.warnings.push_back(fmt::format("objects of kind {} may remain: {}", kind.kind, why));
    }
  }

  // A volume that no part deletes follows its claim and its reclaim policy.
  void AccountForVolumes() {
    std::set<ObjectRef> seen;
    const auto is_new = [&](const ObjectRef& ref) {
      return !decisions_.contains(ref) && seen.insert(ref).second;
    };
    for (const auto& [claim, decision] : decisions_) {
      const ObjectRef ref{"", "PersistentVolume", "", decision.found->volume};
      if (ref.name.empty() || decision.fate == Fate::kForeign || !is_new(ref)) continue;
      const Found* volume = FindOrNull(survey_.objects, ref);
      if (volume == nullptr && !survey_.unread.contains(ref.group_kind())) continue;
      if (!decision.goes()) {
        plan_.kept.push_back({ref, ToString(claim) + " stays, and is bound to it"});
      } else if (volume == nullptr) {
        plan_.kept.push_back({ref, kUnreadVolume});
      } else if (volume->retained) {
        plan_.kept.push_back({ref, kRetained});
      } else {
        plan_.reclaimed.push_back(ref);
      }
    }
    for (const Part& part : composition_.parts) {
      const Found* volume = part.source == Source::kVolume ? FindOrNull(survey_.objects, part.ref) : nullptr;
      if (volume == nullptr || volume->object.uid != part.uid || !is_new(part.ref)) continue;
      plan_.kept.push_back({part.ref, volume->retained ? kRetained : kNotYetReclaimed});
    }
  }

  const Survey& survey_;
  const Composition& composition_;
  const Options& options_;
  std::map<GroupKind, std::vector<const Found*>> by_kind_;
  std::map<std::string, std::vector<const Found*>> dependants_;  // By owner's UID.
  std::map<GroupKind, const Found*> own_crds_;                   // Those that only this release provides.
  std::map<ObjectRef, Decision> decisions_;
  Plan plan_;
};

}  // namespace

Plan PlanTeardown(const Survey& survey, const Options& options) { return Planner(survey, options).Make(); }

}  // namespace belay::teardown
