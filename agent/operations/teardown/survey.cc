// Gathers the live objects that bear on a teardown. Changes nothing.
#include <absl/strings/ascii.h>

#include "agent/base/status.h"
#include "agent/core/teardown.h"
#include "agent/operations/teardown/draft.h"
#include "agent/operations/teardown/reader.h"

namespace belay::teardown {
namespace {

// A kind whose conversion webhook is dead can hang a list.
constexpr std::chrono::seconds kListTimeout{10};

struct Listing {
  GroupKind kind;
  std::string ns;
  absl::StatusOr<std::vector<Found>> objects = std::vector<Found>();
};

class Surveyor {
 public:
  Surveyor(Reader& reader, Composition composition, const Options& options)
      : reader_(reader), options_(options), survey_{.composition = std::move(composition)} {}

  absl::StatusOr<Survey> Take(const TeardownSettings& settings) && {
    Composition& composition = survey_.composition;
    for (Part& part : composition.parts) part.ref = reader_.catalog().Scoped(part.ref);
    for (const auto& [ref, who] : std::exchange(composition.shared, {})) {
      composition.shared.emplace(reader_.catalog().Scoped(ref), who);
    }
    for (const std::string& name : settings.extra_crds)
      composition.parts.push_back({CrdNamed(name), Source::kPolicy});
    // They say in which version their instances can be read.
    BELAY_RETURN_IF_ERROR(ReadParts(/*crds_only=*/true));
    BELAY_RETURN_IF_ERROR(AddPolicyParts(settings));
    BELAY_RETURN_IF_ERROR(AddClaims());
    BELAY_RETURN_IF_ERROR(ReadParts());
    BELAY_RETURN_IF_ERROR(AddOlmParts(reader_, Going(), composition));
    BELAY_RETURN_IF_ERROR(ReadParts());
    ReadInstances();
    BELAY_RETURN_IF_ERROR(ReadDependants());
    BELAY_RETURN_IF_ERROR(ReadExtensions());
    BELAY_RETURN_IF_ERROR(ReadBoundClaims());
    ReadVolumes();
    if (options_.namespaces) ReadNamespaces();
    ReadPods();
    return std::move(survey_);
  }

 private:
  void Add(const Found& found) {
    survey_.objects.emplace(found.object.ref, found);
    reader_.AvoidConversion(found);
  }

  // As far as the evidence so far shows.
  std::set<ObjectRef> Going() const {
    const Plan plan = PlanTeardown(survey_, options_);
    std::set<ObjectRef> going;
    for (const auto& [ref, found] : survey_.objects) {
      if (plan.going.contains(found.object.uid)) going.insert(ref);
    }
    return going;
  }

  void ListAll(std::vector<Listing>& listings, bool owned_only) const {
    const Reader reader = reader_.WithTimeout(kListTimeout);
    Scheduler::Current().ForEach(listings.size(), [&](std::size_t index) {
      Listing& listing = listings[index];
      listing.objects = reader.List(listing.kind, listing.ns, "", owned_only);
    });
  }

  absl::Status AddPolicyParts(const TeardownSettings& settings) {
    int rank = 0;
    for (const ObjectSelector& selector : settings.extra_objects) {
      ++rank;
      absl::StatusOr<std::vector<Found>> listed = reader_.List(selector.kind, selector.ns, selector.labels);
      BELAY_RETURN_IF_ERROR(
          WithContext(listed.status(), "cannot list a ReleasePolicy's " + selector.kind.kind));
      for (const Found& found : *listed) {
        if (!selector.name.empty() && selector.name != found.object.ref.name) continue;
        survey_.composition.parts.push_back(
            {.ref = found.object.ref, .source = Source::kPolicy, .rank = rank});
        Add(found);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddClaims() {
    for (const ObjectRef& prefix : survey_.composition.claim_prefixes) {
      BELAY_ASSIGN_OR_RETURN(const std::vector<Found> claims, reader_.List(prefix.group_kind(), prefix.ns));
      for (const Found& claim : claims) {
        const std::string& name = claim.object.ref.name;
        if (name.starts_with(prefix.name) &&
            std::ranges::all_of(name.substr(prefix.name.size()), absl::ascii_isdigit)) {
          survey_.composition.parts.push_back({claim.object.ref, Source::kClaimTemplate});
          Add(claim);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadParts(bool crds_only = false) {
    std::vector<ObjectRef> refs;
    std::set<ObjectRef> needed;
    for (const Part& part : survey_.composition.parts) {
      if ((part.source == Source::kHome && !options_.namespaces) || part.source == Source::kVolume) continue;
      if (crds_only && !IsCrd(part.ref)) continue;
      // A guess that cannot be checked is no reason to stop.
      if (part.source != Source::kHookConfigMap && part.source != Source::kEarlierDependant)
        needed.insert(part.ref);
      if (!survey_.objects.contains(part.ref) && asked_.insert(part.ref).second) refs.push_back(part.ref);
    }
    const auto answers = InParallel(refs, [&](const ObjectRef& ref) { return reader_.Find(ref); });
    for (std::size_t index = 0; index < refs.size(); ++index) {
      const auto& answer = answers[index];
      if (answer.ok() && *answer) Add(**answer);
      if (answer.ok() || !needed.contains(refs[index])) continue;
      // The release's own APIService may be what is down, and must not hold up its removal.
      if (!reader_.catalog().unavailable_groups.contains(refs[index].group)) {
        return WithContext(answer.status(), "cannot read " + ToString(refs[index]));
      }
      survey_.unread.emplace(refs[index].group_kind(), Message(answer.status()));
    }
    return absl::OkStatus();
  }

  void ReadInstances() {
    std::vector<Listing> listings;
    for (const auto& [ref, found] : survey_.objects) {
      if (!found.defines) continue;
      if (reader_.catalog().Find(*found.defines) == nullptr && !found.object.terminating) {
        survey_.unread.emplace(*found.defines, "no version of it is served");
      } else {
        listings.push_back({*found.defines});
      }
    }
    ListAll(listings, false);
    for (Listing& listing : listings) {
      if (!listing.objects.ok()) survey_.unread.emplace(listing.kind, Message(listing.objects.status()));
      for (const Found& found : listing.objects.value_or(std::vector<Found>())) Add(found);
    }
  }

  // A built-in workload owns a few known kinds, and a custom resource any. A namespaced owner stays in its
  // namespace.
  std::vector<Listing> WhereDependantsLive(const std::set<ObjectRef>& going) const {
    std::set<std::string> namespaces;
    bool custom = false;
    for (const ObjectRef& ref : going) {
      const bool is_custom = !IsBuiltInGroup(ref.group);
      if (is_custom || IsWorkload(ref)) namespaces.insert(ref.ns);
      custom = custom || is_custom;
    }
    if (namespaces.contains("")) namespaces = {""};
    const std::vector<GroupKind> kinds =
        custom ? reader_.StoredKinds(!namespaces.contains(""))
               : std::vector<GroupKind>{
                     {"apps", "ReplicaSet"}, {"batch", "Job"}, {"", "Pod"}, {"", "PersistentVolumeClaim"}};
    // Past a few namespaces, one list of each kind is the cheaper way.
    constexpr std::size_t kMaxNamespaces = 4;
    if (namespaces.size() > kMaxNamespaces) namespaces = {""};
    std::vector<Listing> listings;
    for (const std::string& ns : namespaces) {
      for (const GroupKind& kind : kinds) listings.push_back({kind, ns});
    }
    return listings;
  }

  absl::Status ReadDependants() {
    const std::set<ObjectRef> going = Going();
    std::vector<Listing> listings = WhereDependantsLive(going);
    ListAll(listings, true);
    std::multimap<std::string, const Found*> by_owner;
    for (const Listing& listing : listings) {
      if (!listing.objects.ok()) continue;
      for (const Found& found : *listing.objects) {
        for (const OwnerRef& owner : found.object.owners) by_owner.emplace(owner.uid, &found);
      }
    }
    auto owners =
        Transformed(going, [&](const ObjectRef& ref) { return survey_.objects.at(ref).object.uid; });
    while (!owners.empty()) {
      const auto [first, last] = by_owner.equal_range(owners.back());
      owners.pop_back();
      for (auto entry = first; entry != last; ++entry) {
        const LiveObject& object = entry->second->object;
        owners.push_back(object.uid);
        if (survey_.objects.contains(object.ref)) continue;
        if (IsCrd(object.ref) || IsExtension(object.ref) || IsClaim(object.ref)) {
          BELAY_ASSIGN_OR_RETURN(std::optional<Found> whole, reader_.Find(object.ref));
          if (whole) Add(*whole);
        } else {
          Add(*entry->second);
        }
      }
      by_owner.erase(first, last);
    }
    return absl::OkStatus();
  }

  absl::Status ReadExtensions() {
    const std::set<ObjectRef> services = PlanTeardown(survey_, options_).services;
    if (!services.empty()) {
      BELAY_ASSIGN_OR_RETURN(std::vector<Found> extensions, reader_.ListExtensions());
      for (Found& found : extensions) {
        const auto is_ours = [&](const ObjectRef& service) { return services.contains(service); };
        if (std::ranges::any_of(found.services, is_ours)) Add(found);
      }
    }
    for (auto& [ref, found] : survey_.objects) {
      found.unserved =
          !std::ranges::all_of(found.services, [&](const ObjectRef& s) { return reader_.IsServed(s); });
    }
    return absl::OkStatus();
  }

  // A volume of the release may be bound to anyone's claim.
  absl::Status ReadBoundClaims() {
    std::vector<ObjectRef> claims;
    for (const auto& [ref, found] : survey_.objects) {
      if (found.object.claim && !survey_.objects.contains(found.object.claim->ref))
        claims.push_back(found.object.claim->ref);
    }
    for (const ObjectRef& ref : claims) {
      const absl::StatusOr<std::optional<Found>> claim = reader_.Find(ref);
      BELAY_RETURN_IF_ERROR(WithContext(claim.status(), "cannot read " + ToString(ref)));
      if (*claim) Add(**claim);
    }
    return absl::OkStatus();
  }

  // A tenant may not read them, which is no reason to stop.
  void ReadVolumes() {
    std::set<ObjectRef> wanted;
    for (const auto& [ref, found] : survey_.objects) {
      if (!found.volume.empty()) wanted.insert({"", "PersistentVolume", "", found.volume});
    }
    for (const Part& part : survey_.composition.parts) {
      if (part.source == Source::kVolume) wanted.insert(part.ref);
    }
    const std::vector<ObjectRef> refs(wanted.begin(), wanted.end());
    for (const auto& answer : InParallel(refs, [&](const ObjectRef& ref) { return reader_.Find(ref); })) {
      if (!answer.ok()) survey_.unread.emplace(refs.front().group_kind(), Message(answer.status()));
      if (answer.ok() && *answer) Add(**answer);
    }
  }

  void ReadNamespaces() {
    std::vector<Listing> listings;
    const std::set<std::string>& unavailable = reader_.catalog().unavailable_groups;
    for (const auto& [ref, found] : survey_.objects) {
      if (!IsNamespace(ref)) continue;
      for (const GroupKind& kind : reader_.StoredKinds(true)) listings.push_back({kind, ref.name});
      // The namespace controller could not finish either.
      if (!unavailable.empty()) {
        survey_.unread_namespaces[ref.name] =
            fmt::format("the API group {} is unavailable", *unavailable.begin());
      }
    }
    ListAll(listings, false);
    for (Listing& listing : listings) {
      if (!listing.objects.ok())
        survey_.unread_namespaces.emplace(listing.ns, Message(listing.objects.status()));
      for (const Found& found : listing.objects.value_or(std::vector<Found>())) Add(found);
    }
  }

  void ReadPods() {
    std::set<std::string> namespaces;
    for (const auto& [ref, found] : survey_.objects) {
      if (IsPod(ref)) namespaces.insert(ref.ns);
    }
    const Nodes nodes = namespaces.empty() ? Nodes() : ReadNodes(reader_);
    for (const std::string& ns : namespaces) {
      for (const auto& pod : reader_.ListWhole({"", "Pod"}, ns).value_or(std::vector<json>())) {
        Found* known = FindOrNull(survey_.objects, ObjectRef{"", "Pod", ns, Text(pod, "/metadata/name")});
        if (known == nullptr) continue;
        known->running =
            Text(pod, "/status/phase") == "Running" && nodes.IsReady(Text(pod, "/spec/nodeName"));
      }
    }
  }

  Reader& reader_;
  const Options& options_;
  Survey survey_;
  std::set<ObjectRef> asked_;
};

}  // namespace

absl::Status Draft::Prepare() {
  BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  reader = {caller.client, context.discovery.Get(), &context.inventory};
  BELAY_ASSIGN_OR_RETURN(survey, Surveyor(reader, composition, terms.options).Take(terms.settings));
  plan = PlanTeardown(survey, terms.options);
  return absl::OkStatus();
}

std::vector<Sighting> Draft::Data() const {
  const std::shared_ptr<const Release> release = context.inventory.Known(composition.release);
  std::vector<Sighting> data;
  for (const Item& item : plan.deletes()) {
    if (IsData(item, *release)) data.push_back({item.ref(), item.found.object.uid});
  }
  return data;
}

}  // namespace belay::teardown
