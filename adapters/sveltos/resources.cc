#include "adapters/sveltos/resources.h"

#include <absl/strings/ascii.h>

#include "agent/base/crypto.h"
#include "agent/runtime/resources.h"

namespace belay::adapters::sveltos {
namespace {

constexpr const char* kReleaseNamespace = "projectsveltos";
constexpr std::size_t kLongestReleaseName = 63;
constexpr std::size_t kMostObjects = 20'000;
// Sveltos finds what to delete by this label's first two values, and sets it whenever it deploys an object.
constexpr const char* kReasonLabel = "projectsveltos.io/reason";
constexpr const char* kKeptReason = "kept";
constexpr const char* kSetAsideReason = "set-aside";
constexpr std::array<std::string_view, 4> kReasons = {"Resources", "Kustomize", kKeptReason, kSetAsideReason};

// "KIND/NAME" of the profile that deployed it, or nothing.
std::string ProfileOf(const json& object) {
  const std::string name = kube::Annotation(object, "projectsveltos.io/owner-name");
  return name.empty() ? "" : kube::Annotation(object, "projectsveltos.io/owner-kind") + "/" + name;
}
std::string ProfileOf(const Summary& summary) { return summary.profile_kind + "/" + summary.profile_name; }

// Such as projectsveltos/clusterprofile-storage. A name too long for that ends in a hash.
ReleaseKey KeyOfProfile(const std::string& profile) {
  std::string name = absl::AsciiStrToLower(profile);
  std::ranges::replace(name, '/', '-');
  if (name.size() <= kLongestReleaseName) return {kReleaseNamespace, name};
  return {kReleaseNamespace, name.substr(0, kLongestReleaseName - 9) + "-" + Sha256Hex(name).substr(0, 8)};
}

class ResourceTracker final : public runtime::Tracker {
 public:
  ResourceTracker(std::shared_ptr<const Mirrors> mirrors, kube::Client guarded)
      : all_(std::move(mirrors)), guarded_(std::move(guarded)) {}

  std::string_view engine() const override { return kEngine; }
  Desired Cached(const Release& release) const override {
    return Tracks(release) ? all_->Answer(release, all_->Cached()) : Desired();
  }
  Desired Fresh(const Release& release) const override {
    return Tracks(release) ? all_->Answer(release, all_->Fresh()) : Desired();
  }
  void Load() override {}
  std::shared_ptr<void> Follow(std::function<void()> /*on_change*/) override { return nullptr; }
  runtime::EngineHealth health() const override { return {kEngine}; }

  const Terms& terms() const override {
    static const Terms kTerms{{"config.projectsveltos.io", "ClusterSummary"}, "clustersummaries"};
    return kTerms;
  }

  std::string TrackedBy(const json& object) const override {
    return Contains(kReasons, kube::Label(object, kReasonLabel)) ? ProfileOf(object) : "";
  }

  absl::StatusOr<std::map<ReleaseKey, std::string>> Versions() const override {
    BELAY_ASSIGN_OR_RETURN(const auto summaries, all_->summaries.Cached());
    std::map<ReleaseKey, std::string> versions;
    for (const auto& [name, summary] : *summaries) {
      const Resources& resources = summary.resources;
      if (!summary.spec.has_refs && resources.kinds.empty()) continue;
      versions[KeyOfProfile(ProfileOf(summary))] = fmt::format(
          "{} {} {} {}", summary.uid, summary.spec.has_refs, resources.kinds.size(), resources.state);
    }
    return versions;
  }

  absl::StatusOr<std::optional<Reading>> Read(const Release& release, kube::DiscoveryCache& discovery,
                                              bool /*with_sync*/) const override {
    if (release.key.ns != kReleaseNamespace) return std::nullopt;
    BELAY_ASSIGN_OR_RETURN(const auto summaries, all_->summaries.Fresh());
    const auto* named = FindIf(
        *summaries, [&](const auto& each) { return KeyOfProfile(ProfileOf(each.second)) == release.key; });
    if (named == nullptr) return std::nullopt;
    const auto& [name, summary] = *named;
    Observation seen{.tracking = TrackingOf(ProfileOf(summary), name)};
    seen.tracking.install = summary.uid;
    seen.tracking.created = summary.created;
    seen.tracking.present = true;
    std::set<GroupKind> kinds = summary.resources.kinds;
    // A new ClusterSummary lists no kinds until it has deployed.
    const Tracking& known = Tracks(release) ? *release.tracking : seen.tracking;
    for (const ManifestObject& object : known.objects) kinds.insert(object.ref.group_kind());
    if (std::ranges::any_of(kinds,
                            [&](const GroupKind& kind) { return discovery.Get()->Find(kind) == nullptr; }))
      BELAY_RETURN_IF_ERROR(discovery.Refresh());
    const std::shared_ptr<const Catalog> catalog = discovery.Get();
    for (const GroupKind& kind : kinds) {
      if (const Resource* resource = catalog->Find(kind))
        BELAY_RETURN_IF_ERROR(AddObjects(*resource, known, seen));
    }
    if (!summary.spec.has_refs && seen.tracking.objects.empty()) return std::nullopt;
    return Reading{std::move(seen)};
  }

  TrackingMarks DescribeMarks() const override { return {}; }

  Marks ReadMarks(const Tracking& tracking, const json& object, const GroupKind& kind) const override {
    const std::string reason = kube::Label(object, kReasonLabel);
    if (!Contains(kReasons, reason)) return {};
    const ObjectRef ref{kind.group, kind.kind, Text(object, "/metadata/namespace"),
                        Text(object, "/metadata/name")};
    // LeavePolicies takes the profile's name off.
    const bool own = ProfileOf(object).empty()
                         ? FindBy(tracking.objects, &ManifestObject::ref, ref) != nullptr
                         : ProfileOf(object) == tracking.id;
    return {.tracked = own,
            .own = own,
            .kept = reason == kKeptReason || kube::Annotation(object, "helm.sh/resource-policy") == "keep",
            .never_pruned = reason == kKeptReason || reason == kSetAsideReason};
  }

  // Sveltos reports what it has deployed only afterwards.
  std::optional<Release> Presume(const json& object) const override {
    const std::string profile = TrackedBy(object);
    const ReleaseKey key = KeyOfProfile(profile);
    if (!runtime::IsReleaseName(key.name)) return std::nullopt;
    return Release{.key = key, .tracking = TrackingOf(profile, "of " + key.name)};
  }

  absl::Status RequestSync(const Tracking& tracking, const json& /*source*/, const kube::Client& /*caller*/,
                           const std::string& /*who*/, bool /*dry_run*/) const override {
    return FailedPrecondition("Sveltos has no rollback. Change {} instead", tracking.id);
  }
  // It tries again every few seconds.
  absl::Status Prompt(const Tracking& /*tracking*/, bool /*confirmed*/) const override {
    return absl::OkStatus();
  }
  json SetAsidePatch() const override {
    return {{"metadata", {{"labels", {{kReasonLabel, kSetAsideReason}}}}}};
  }

 private:
  Tracking TrackingOf(std::string profile, std::string summary) const {
    return {.source = {{terms().kind.group, terms().kind.kind, all_->id.ns, std::move(summary)}, "v1beta1"},
            .trusted = true,
            .id = std::move(profile),
            .label = kReasonLabel,
            .keep_label = fmt::format("{}={}", kReasonLabel, kKeptReason)};
  }

  absl::Status AddObjects(const Resource& resource, const Tracking& known, Observation& seen) const {
    const GroupKind kind{resource.group, resource.kind};
    const bool is_set = IsStatefulSet({kind.group, kind.kind});
    const auto add = [&](std::string_view text) {
      const json object = ParseJson(text).value_or(json());
      const LiveObject live = kube::ToLiveObject(object, kind);
      if (!ReadMarks(known, object, kind).own || !live.owners.empty() ||
          seen.tracking.objects.size() >= kMostObjects)
        return;
      seen.tracking.objects.push_back(
          {.ref = live.ref,
           .version = resource.version,
           .has_claim_templates = is_set && !At(object, "/spec/volumeClaimTemplates").empty()});
      seen.sightings.push_back({live.ref, live.uid});
    };
    return kube::List(guarded_, kube::TargetFor(resource),
                      {.label_selector = kReasonLabel, .metadata_only = !is_set}, add)
        .status();
  }

  const std::shared_ptr<const Mirrors> all_;
  const kube::Client guarded_;
};

}  // namespace

std::unique_ptr<runtime::Tracker> MakeTracker(std::shared_ptr<const Mirrors> mirrors, kube::Client guarded) {
  return std::make_unique<ResourceTracker>(std::move(mirrors), std::move(guarded));
}

}  // namespace belay::adapters::sveltos
