#include "agent/operations/apply/drift.h"

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/field_managers.h"

namespace belay::operations {
namespace {

constexpr int kMostReads = 3;

// In the version that `object` has. Empty when the cluster does not serve that.
std::optional<kube::Target> AddressOf(const Catalog& catalog, const ObjectRef& ref, const json& object) {
  const Resource* resource = catalog.Find(ref.group_kind());
  const std::string api_version = Text(object, "/apiVersion");
  const std::string version = api_version.substr(api_version.find('/') + 1);
  if (resource == nullptr || !resource->versions.contains(version)) return std::nullopt;
  kube::Target address = kube::TargetFor(*resource, ref);
  address.version = version;
  if (!kube::PathOf(address).ok()) return std::nullopt;
  return address;
}

}  // namespace

// The dry runs against one reading of an object.
class DriftFinder::Trial {
 public:
  Trial(const DriftFinder& finder, const Listings& listings, kube::Target address, const json& live,
        std::string manager = kHelmManager)
      : finder_(finder),
        manager_(std::move(manager)),
        listings_(listings),
        address_(std::move(address)),
        live_(live),
        target_(WithMarks(*listings.target, finder.key_)),
        base_(Comparable(listings.base) ? listings.base : nullptr),
        plain_patch_(AsPatch(target_)),
        baseline_(base_ != nullptr ? *base_ : *listings.target) {
    const bool strategic = IsBuiltIn(listings.ref);
    if (json unused; base_ != nullptr) RemoveStale(live_, *base_, strategic, plain_patch_, unused);
    patch_ = plain_patch_;
    if (listings.earlier == nullptr) return;
    for (const json& earlier : *listings.earlier) {
      if (Comparable(&earlier)) Append(stale_, RemoveStale(live_, earlier, strategic, patch_, baseline_));
    }
  }

  // Whether the object changed after it was read, so that the answers mean nothing.
  bool outdated() const { return outdated_; }

  absl::Status SetBack() { return Patch(patch_, /*dry_run=*/false).status(); }

  void Compare(Drift& drift) {
    // What the base does not explain. The usual upgrade, of an object that nobody touched, ends here.
    absl::StatusOr<std::vector<Field>> edited = absl::UnknownError("");
    if (base_ != nullptr && *base_ != *listings_.target) {
      const json base = WithMarks(*base_, finder_.key_);
      edited = Try(base, AsPatch(base));
      const bool may_conflict = finder_.server_side_ && HasOtherManagers(live_);
      if (edited.ok() && edited->empty() && stale_.empty() && !may_conflict) return;
    }

    auto changing = Try(target_, patch_);
    if (!changing.ok() && !stale_.empty()) {
      drift.doubt = fmt::format("it keeps {} from an earlier revision: {}", fmt::join(stale_, ", "),
                                Why(changing.status()));
      stale_.clear();
      baseline_ = base_ != nullptr ? *base_ : *listings_.target;
      changing = Try(target_, plain_patch_);
    }
    if (!changing.ok()) {
      drift.doubt = "a dry run of its patch failed: " + Why(changing.status());
      drift.fields = edited.value_or(std::vector<Field>());
      return;
    }
    const auto is_stale = [&](const Field& field) { return Contains(stale_, field.path); };
    drift.fields = Filtered(*changing, [&](const Field& field) {
      return !edited.ok() || is_stale(field) || FindBy(*edited, &Field::path, field.path) != nullptr;
    });
    if (finder_.server_side_) {
      drift.conflicts = Filtered(*changing, &Field::set_by_other);
      if (!drift.conflicts.empty() && Apply(target_, /*force=*/false).ok()) drift.conflicts.clear();
    } else if (!IsBuiltIn(listings_.ref) && !drift.fields.empty()) {
      TakeLiveValues(live_, patch_, baseline_);
      drift.baseline = baseline_;
    } else if (std::ranges::any_of(drift.fields, is_stale)) {
      drift.baseline = baseline_;
    }
  }

 private:
  // Another API version may have other fields.
  bool Comparable(const json* object) const {
    return object != nullptr && Text(*object, "/apiVersion") == Text(*listings_.target, "/apiVersion");
  }

  // The server's message may quote a value.
  std::string Why(const absl::Status& status) const {
    return IsCore(listings_.ref, "Secret") ? absl::StatusCodeToString(status.code()) : Message(status);
  }

  // What would change if Helm deployed `object`, of which `patch` is the client-side form.
  absl::StatusOr<std::vector<Field>> Try(const json& object, const json& patch) {
    if (PlainlyMatches(live_, patch)) return std::vector<Field>();
    BELAY_ASSIGN_OR_RETURN(const json patched, finder_.server_side_ ? Apply(object, /*force=*/true)
                                                                    : Patch(patch, /*dry_run=*/true));
    outdated_ =
        outdated_ || At(patched, "/metadata/resourceVersion") != At(live_, "/metadata/resourceVersion");
    return Differences(live_, patched, patch);
  }

  absl::StatusOr<json> Apply(json object, bool force) const {
    object["metadata"].erase("namespace");
    return Send("application/apply-patch+yaml", object, {{"dryRun", "All"}, {"force", force ? "true" : ""}});
  }

  absl::StatusOr<json> Patch(const json& patch, bool dry_run) const {
    const bool strategic = IsBuiltIn(listings_.ref);
    json body = WithoutSettledLists(live_, patch, strategic);
    if (!dry_run) body["metadata"]["uid"] = Text(live_, "/metadata/uid");
    return Send(strategic ? "application/strategic-merge-patch+json" : "application/merge-patch+json", body,
                {{"dryRun", dry_run ? "All" : ""}});
  }

  absl::StatusOr<json> Send(const char* type, const json& body, kube::Query query) const {
    query.emplace_back("fieldManager", manager_);
    kube::Request request{
        .method = "PATCH", .query = std::move(query), .content_type = type, .body = DumpJson(body)};
    BELAY_ASSIGN_OR_RETURN(request.path, kube::PathOf(address_));
    BELAY_ASSIGN_OR_RETURN(const std::string answer, finder_.client_.Send(request));
    return ParseJson(answer);
  }

  const DriftFinder& finder_;
  const std::string manager_;  // That of the dry runs.
  const Listings& listings_;
  const kube::Target address_;
  const json& live_;
  const json target_;
  const json* const base_;
  json plain_patch_;  // Helm's own: it sets the target's fields, and removes those that only the base has.
  json patch_;        // That, and the removal of `stale_`.
  json baseline_;
  std::vector<std::string> stale_;
  bool outdated_ = false;
};

// An engine's fields count as Helm's. Find sees to those of server-side apply.
absl::StatusOr<json> DriftFinder::Read(const kube::Target& address) const {
  BELAY_ASSIGN_OR_RETURN(json live, client_.Get(address));
  if (server_side_ || !At(live, "/metadata/managedFields").is_array()) return live;
  for (json& entry : live["metadata"]["managedFields"]) {
    if (entry.is_object() && engines_.contains(Text(entry, "/manager"))) entry["manager"] = kHelmManager;
  }
  return live;
}

absl::StatusOr<Drift> DriftFinder::Find(const Listings& listings, bool takes) const {
  const auto address = AddressOf(*catalog_, listings.ref, *listings.target);
  if (!address) {
    BELAY_ASSIGN_OR_RETURN(auto live, kube::ReadLiveObject(client_, *catalog_, listings.ref));
    return Drift{.live = std::move(live)};
  }
  for (int reads = 1;; ++reads) {
    absl::StatusOr<json> live = Read(*address);
    if (absl::IsNotFound(live.status())) return Drift();
    BELAY_RETURN_IF_ERROR(live.status());
    Drift drift{.live = kube::ToLiveObject(*live, listings.ref.group_kind())};
    if (!takes && drift.live->mark.value_or(key_) != key_) return drift;
    const std::string applier = server_side_ ? kube::ManagerOfMarks(*live) : "";
    if (!applier.empty() && applier != kHelmManager && RenameApplier(*live, applier, kHelmManager))
      drift.applier = applier;
    Trial trial(*this, listings, *address, *live, drift.applier.empty() ? kHelmManager : drift.applier);
    trial.Compare(drift);
    // Most such changes are to the status, so the last answer is nearly always right.
    if (!trial.outdated() || drift.fields.empty() || reads == kMostReads) return drift;
  }
}

absl::Status DriftFinder::SetBack(const Listings& listings) const {
  const auto address = AddressOf(*catalog_, listings.ref, *listings.target);
  if (!address) return NotFound("the cluster does not serve its API version");
  BELAY_ASSIGN_OR_RETURN(const json live, Read(*address));
  if (kube::ToLiveObject(live, listings.ref.group_kind()).mark != key_)
    return Aborted("it no longer has the release's marks");
  return Trial(*this, listings, *address, live).SetBack();
}

}  // namespace belay::operations
