#include "agent/operations/apply/preflight.h"

#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/core/admit.h"
#include "agent/core/claim_holders.h"
#include "agent/core/history.h"
#include "agent/core/marks.h"
#include "agent/core/membership.h"
#include "agent/core/restore.h"
#include "agent/core/volumes.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/apply.h"
#include "agent/operations/apply/drift.h"
#include "agent/operations/apply/leftovers.h"
#include "agent/operations/apply/ownership.h"
#include "agent/operations/apply/scaling.h"
#include "agent/runtime/environment.h"

namespace belay::operations {
namespace {

constexpr std::size_t kMaxRecordBytes = std::size_t{1} << 20;
constexpr std::size_t kWarnAtPercent = 80;
constexpr std::size_t kHooksNamed = 5;
constexpr std::size_t kFieldsListed = 20;
constexpr std::size_t kConflictsNamed = 5;

// Warns of a record near the limit, and refuses one past it.
void CheckSize(std::size_t stored_bytes, v1::Plan& plan) {
  const std::size_t percent = stored_bytes * 100 / kMaxRecordBytes;
  if (percent < kWarnAtPercent) return;
  const std::string text = fmt::format(
      "Helm's record would take about {} KiB, {}% of a Secret's limit of 1 MiB. It holds the chart's files, "
      "the values and the manifest; .helmignore leaves files out.",
      stored_bytes >> 10, percent);
  if (stored_bytes > kMaxRecordBytes) {
    Refuse(plan, Refusal(v1::REASON_RECORD_TOO_LARGE, text));
  } else {
    plan.add_warnings(text);
  }
}

// The base as Helm will read it. The journal keeps what was deployed, and the record may have changed since.
absl::StatusOr<Content> ReadBase(const Context& context, const Caller& caller, const Revision& base) {
  BELAY_ASSIGN_OR_RETURN(Content copy, ReadContent(context, base));
  if (copy.record.digest == base.record.digest) return copy;
  auto live = FetchRecord(caller.client, base.record.release, base.record.revision);
  if (absl::IsNotFound(live.status())) return copy;
  BELAY_RETURN_IF_ERROR(live.status());
  return ReadContent(*std::move(live));
}

// An engine that links Helm writes records and objects under its own name. kubectl only ever edits a record.
std::set<std::string> RecordWriters(const Release& release) {
  std::set<std::string> managers;
  for (const Revision& revision : release.revisions) {
    if (!revision.record.manager.starts_with("kubectl")) managers.insert(revision.record.manager);
  }
  return managers;
}

void ListFields(const std::vector<Field>& fields, google::protobuf::RepeatedPtrField<v1::LiveField>& list) {
  for (std::size_t i = 0; i < std::min(fields.size(), kFieldsListed); ++i) {
    v1::LiveField& listed = *list.Add();
    listed.set_path(fields[i].path);
    listed.set_manager(fields[i].manager);
  }
}

class RevisionPlanner {
 public:
  RevisionPlanner(Context& context, const Caller& caller, const ReleaseSnapshot& snapshot,
                  const Content& next, v1::Plan& plan)
      : context_(context),
        caller_(caller),
        snapshot_(snapshot),
        release_(*snapshot.release),
        next_(next),
        plan_(plan),
        catalog_(context.discovery.Get()),
        taking_(context, caller, snapshot, plan) {}

  absl::StatusOr<Convergence> Plan(const Revision* base, Takes takes) && {
    takes_objects_ = takes.objects;
    result_.server_side = next_.server_side;
    result_.force_conflicts = takes.fields;
    result_.engines = RecordWriters(release_);
    Earlier earlier;
    if (base != nullptr) {
      BELAY_ASSIGN_OR_RETURN(before_, ReadBase(context_, caller_, *base));
      BELAY_ASSIGN_OR_RETURN(earlier, ReadEarlier(context_, release_, before_, next_));
      result_.earlier = std::move(earlier.versions);
      if (!is_rollback() || base->record.revision != next_.record.revision)
        result_.base = base->record.revision;
    }
    for (const v1::ObjectChange& change : Compare(before_.objects, next_.objects))
      List(FromProto(change.object()), change.kind()).set_diff(change.diff());
    BELAY_RETURN_IF_ERROR(PlanDropped());
    BELAY_RETURN_IF_ERROR(PlanListed());
    PlanHooks(base == nullptr ? "install" : "upgrade");
    PlanCrds(base == nullptr);
    result_.leftovers = PlanLeftovers(context_, caller_, release_, earlier, plan_);
    taking_.Finish();
    RefuseTaking();
    PinLiveState();
    CheckSize(next_.record.stored_bytes, plan_);
    return std::move(result_);
  }

 private:
  bool is_rollback() const { return next_.record.status == HelmStatus::kPendingRollback; }

  v1::ObjectChange& List(const ObjectRef& ref, v1::ObjectChange::Kind kind, const std::string& why = "") {
    v1::ObjectChange*& change = listed_[ref];
    if (change == nullptr) change = plan_.add_changes();
    *change->mutable_object() = ToProto(ref);
    change->set_kind(kind);
    change->set_data(IsDataKind(ref) || release_.FindData(ref) != nullptr);
    change->set_why(why);
    return *change;
  }

  // Lists an object whose marks name another release, and says whether they do.
  bool LeaveToOwner(const ObjectRef& ref, const LiveObject& live) {
    if (!live.mark || *live.mark == release_.key) return false;
    v1::ObjectChange& change =
        List(ref, v1::ObjectChange::KIND_KEPT, fmt::format("it is left to release {}", *live.mark));
    change.set_owner(ToString(*live.mark));
    change.clear_diff();
    return true;
  }

  absl::Status PlanDropped() {
    std::vector<core::ObjectRequest> dropped;
    for (const ObjectRef& ref : core::Dropped(release_, next_.record)) {
      BELAY_ASSIGN_OR_RETURN(const auto live, kube::ReadLiveObject(caller_.client, *catalog_, ref));
      if (!live) {
        List(ref, v1::ObjectChange::KIND_REMOVED, "it is gone already");
      } else if (LeaveToOwner(ref, *live)) {
        result_.baseline[ref] = nullptr;
      } else if (live->keep) {
        List(ref, v1::ObjectChange::KIND_KEPT, "it is marked helm.sh/resource-policy=keep").clear_diff();
        if (live->keep_misspelt) result_.baseline[ref] = nullptr;
      } else {
        dropped.push_back({.object = *live});
        result_.pruned.push_back({ref, live->uid});
        if (IsCrd(ref))
          dropped.back().instances = runtime::CountInstances(caller_.client, *catalog_, ref.name);
        v1::ObjectChange& change = List(ref, v1::ObjectChange::KIND_REMOVED);
        if (const auto instances = dropped.back().instances) change.set_instances(*instances);
      }
    }
    for (const ObjectRef& ref : core::Recycled(release_, next_.record)) {
      BELAY_ASSIGN_OR_RETURN(const auto live, kube::ReadLiveObject(caller_.client, *catalog_, ref));
      if (live) dropped.push_back({.object = *live});
    }
    const core::Verdict verdict = core::AdmitRevision(snapshot_, next_.record, dropped);
    if (verdict.denial) Refuse(plan_, Refusal(v1::REASON_DATA_AT_RISK, ToString(*verdict.denial)));
    return absl::OkStatus();
  }

  absl::Status PlanListed() {
    const auto all = Transformed(next_.objects, [&](const auto& entry) {
      return Listings{entry.first, &entry.second, FindOrNull(before_.objects, entry.first),
                      FindOrNull(result_.earlier, entry.first)};
    });
    const DriftFinder finder(caller_.client, catalog_, release_.key, next_.server_side, result_.engines);
    const auto drifts =
        InParallel(all, [&](const Listings& listings) { return finder.Find(listings, takes_objects_); });
    for (std::size_t i = 0; i < all.size(); ++i) {
      BELAY_RETURN_IF_ERROR(drifts[i].status());
      BELAY_RETURN_IF_ERROR(PlanObject(all[i], *drifts[i]));
      if (IsStatefulSet(all[i].ref)) PlanScaling(all[i], drifts[i]->live.has_value());
    }
    const auto is_missing = [](const absl::StatusOr<Drift>& drift) { return !drift->live; };
    if (const std::vector<ObjectRef> lost = core::LostClaims(release_);
        !lost.empty() && std::ranges::any_of(drifts, is_missing))
      plan_.add_warnings(fmt::format("{} went, and would be created again without data.", NameSome(lost)));
    WarnOfTrash(all);
    return absl::OkStatus();
  }

  // Of the claims that the revision, or one of its StatefulSets or resources, would make.
  void WarnOfTrash(const std::vector<Listings>& all) {
    const std::shared_ptr<const LiveData> live = context_.inventory.live_data();
    for (const TrashedVolume& volume : release_.trash.volumes) {
      const ObjectRef& claim = volume.claim.ref;
      const auto makes_it = [&](const Listings& listings) {
        const DataObject* holder = release_.FindData(listings.ref);
        const auto has_template = [&](const json& each) {
          const auto ordinals = core::ClaimsOfTemplate({{claim.name, nullptr}}, Text(each, "/metadata/name"),
                                                       listings.ref.name);
          const auto end = Number(*listings.target, "/spec/ordinals/start") +
                           Number(*listings.target, "/spec/replicas", 1);
          return !ordinals.empty() && ordinals.begin()->second < end;
        };
        if (IsStatefulSet(listings.ref))
          return listings.ref.ns == claim.ns &&
                 std::ranges::any_of(At(*listings.target, "/spec/volumeClaimTemplates"), has_template);
        return listings.ref == claim ||
               (holder != nullptr && holder->takes && Contains(holder->takes->refs, claim));
      };
      if (core::FindInTrash(release_, claim) != &volume || live->FindClaim(claim) != nullptr ||
          std::ranges::none_of(all, makes_it))
        continue;
      plan_.add_warnings(
          fmt::format("{} would be made empty, while its volume is in the trash. To have its data back, run "
                      "instead: {}",
                      claim, core::RestoreCommand(release_.key)));
    }
  }

  absl::Status PlanObject(const Listings& listings, const Drift& drift) {
    const ObjectRef& ref = listings.ref;
    if (!drift.live) {
      if (listings.base != nullptr &&
          List(ref, v1::ObjectChange::KIND_ADDED, "it is missing from the cluster").data()) {
        plan_.add_warnings(fmt::format("{} is gone. It will be created again, without its data.", ref));
      }
      return absl::OkStatus();
    }
    const bool takes =
        takes_objects_ && drift.live->mark != release_.key && (drift.live->mark || listings.base == nullptr);
    if (!takes && LeaveToOwner(ref, *drift.live)) {
      taken_.push_back(ref);
      return absl::OkStatus();
    }
    result_.existing.insert(ref);
    if (!drift.applier.empty()) result_.applier = drift.applier;
    if (!drift.baseline.is_null()) result_.baseline[ref] = drift.baseline;
    if (takes) {
      result_.taken.push_back(ref);
      const auto kind =
          listings.base == nullptr ? v1::ObjectChange::KIND_ADDED : v1::ObjectChange::KIND_CHANGED;
      BELAY_RETURN_IF_ERROR(taking_.Add(*listings.target, drift, List(ref, kind)));
    } else if (listings.base == nullptr) {
      // Helm checks this for an upgrade. Helm 4's rollback takes any object, and Helm 3's fails halfway at
      // any.
      if (is_rollback() && !drift.live->mark) {
        return FailedPrecondition("revision {} has {}, which now exists and does not belong to the release",
                                  next_.record.revision, ref);
      }
      if (is_rollback()) result_.baseline.try_emplace(ref, *listings.target);
      List(ref, v1::ObjectChange::KIND_ADDED, "it exists, with the release's marks").set_adopted(true);
    } else if (!drift.live->mark) {
      List(ref, v1::ObjectChange::KIND_CHANGED, "it has lost the release's marks").set_adopted(true);
    }
    if (drift.live->terminating)
      plan_.add_warnings(
          fmt::format("{} is being deleted. Helm creates it again only once it is gone.", ref));
    if (!drift.doubt.empty())
      plan_.add_warnings(fmt::format("{} may not reach the target: {}", ref, drift.doubt));
    if (drift.fields.empty() && drift.conflicts.empty()) return absl::OkStatus();

    v1::ObjectChange& change =
        listed_.contains(ref) ? *listed_[ref] : List(ref, v1::ObjectChange::KIND_CHANGED);
    ListFields(drift.fields, *change.mutable_drift());
    ListFields(drift.conflicts, *change.mutable_conflicts());
    for (const Field& field : drift.conflicts)
      conflicts_.push_back(fmt::format("{} has set {} of {}", field.manager, field.path, ref));
    return absl::OkStatus();
  }

  // The guard refuses no scaling, so the plan is the only warning.
  void PlanScaling(const Listings& listings, bool exists) {
    const std::shared_ptr<const LiveData> live = context_.inventory.live_data();
    const NamespaceData* place = live->In(listings.ref.ns);
    if (place == nullptr) return;
    for (const ObjectRef& claim : ClaimsScaledAway(listings, exists, *place)) {
      if (const DataObject* data = release_.FindData(claim); data != nullptr && data->scaled_away) continue;
      List(claim, v1::ObjectChange::KIND_REMOVED,
           fmt::format("{} is scaled down, with whenScaled: Delete", listings.ref));
      if (caller_.automatic)
        Refuse(plan_,
               Refusal(v1::REASON_DATA_AT_RISK, "scaling {} down would delete {}", listings.ref, claim));
    }
  }

  // Helm deletes or overwrites whatever has a hook's name.
  void PlanHooks(std::string event) {
    if (is_rollback()) event = "rollback";
    for (const Hook& hook : next_.record.contents.hooks) {
      if (!hook.Serves("pre-" + event) && !hook.Serves("post-" + event)) continue;
      const ObjectRef& ref = hook.object.ref;
      const auto live = kube::ReadLiveObject(caller_.client, *catalog_, ref).value_or(std::nullopt);
      if (live && LeaveToOwner(ref, *live)) taken_.push_back(ref);
    }
  }

  void PlanCrds(bool install) {
    const std::vector<ObjectRef> missing = FindMissing(context_, caller_, next_.record.contents.crds);
    if (install) {
      for (const ObjectRef& ref : missing)
        List(ref, v1::ObjectChange::KIND_ADDED, "from the chart's crds/ folder");
    } else if (!missing.empty()) {
      plan_.add_warnings(
          fmt::format("Only an install creates what is in the chart's crds/ folder, so {} will "
                      "stay missing.",
                      NameSome(missing)));
    }
  }

  // The digest covers what the plan says of live objects, and the revision that it starts from.
  void PinLiveState() {
    Pin(plan_, core::VersionOf(release_));
    for (const auto& [ref, change] : listed_) {
      if (change->why().empty() && change->drift().empty() && change->conflicts().empty()) continue;
      // A chart may put a random value into the name of what it adds.
      if (change->kind() == v1::ObjectChange::KIND_ADDED && !change->adopted() &&
          !before_.objects.contains(ref))
        continue;
      Pin(plan_, fmt::format("{} {} {}", ref, change->why(), change->instances()));
      for (const v1::LiveField& field : change->drift()) Pin(plan_, field.path());
    }
    for (const Sighting& pruned : result_.pruned) Pin(plan_, pruned.uid);
    // Whoever agreed to the removal of data may have counted on the trash.
    if (std::ranges::any_of(plan_.changes(), [](const v1::ObjectChange& change) {
          return change.kind() == v1::ObjectChange::KIND_REMOVED && change.data();
        }))
      Pin(plan_, std::to_string(core::RetentionOf(release_.key, snapshot_.settings).count()));
  }

  void RefuseTaking() {
    if (!taken_.empty()) {
      const auto& [ns, name] = release_.key;
      Refuse(plan_,
             Refusal(v1::REASON_OTHER_OWNER,
                     "this would take {} from another release. Deploy a chart, or a revision, that does not "
                     "list what the other release has, or apply with --take-ownership, which takes no hook. "
                     "To undo a hand-over that it has not taken up, run: "
                     "belay let-go {} -n {} --to {}",
                     NameSome(taken_), name, ns, name));
    }
    if (conflicts_.empty() || result_.force_conflicts) return;
    if (const std::size_t count = conflicts_.size(); count > kConflictsNamed) {
      conflicts_.resize(kConflictsNamed);
      conflicts_.push_back(fmt::format("and {} more", count - kConflictsNamed));
    }
    Refuse(plan_, Refusal(v1::REASON_FIELD_CONFLICT,
                          "server-side apply would conflict: {}. To overwrite that, add --force-conflicts",
                          fmt::join(conflicts_, "; ")));
  }

  Context& context_;
  const Caller& caller_;
  const ReleaseSnapshot& snapshot_;
  const Release& release_;
  const Content& next_;
  v1::Plan& plan_;
  const std::shared_ptr<const Catalog> catalog_;
  Taking taking_;
  bool takes_objects_ = false;
  Content before_;
  Convergence result_;
  std::map<ObjectRef, v1::ObjectChange*> listed_;
  std::vector<ObjectRef> taken_;  // The target lists these, and another release has them.
  std::vector<std::string> conflicts_;
};

}  // namespace

absl::StatusOr<ReleaseSnapshot> Survey(Context& context, const Caller& caller, const ReleaseKey& key) {
  for (const char* verb : {"create", "update"}) {
    BELAY_RETURN_IF_ERROR(Require(context, caller, {verb, "", "secrets", key.ns}));
  }
  BELAY_RETURN_IF_ERROR(context.in_agent() ? context.discovery.Refresh() : RefreshLedgers(context, key.ns));
  BELAY_RETURN_IF_ERROR(context.inventory.Refresh(key));
  ReleaseSnapshot snapshot = context.inventory.Get(key);
  const Release& release = *snapshot.release;
  if (const std::string ns = core::MarkAskedFor(release).ns;
      ns != key.ns && (release.HasRecords() || !release.removal)) {
    return Refusal(
        v1::REASON_ENGINE_DISAGREES,
        "its records are in namespace {} and its objects in {}, and the helm program would make the objects "
        "beside the records. Change it in the engine that installed it",
        key.ns, ns);
  }
  return snapshot;
}

std::vector<ObjectRef> FindMissing(const Context& context, const Caller& caller,
                                   const std::vector<ManifestObject>& objects) {
  const auto catalog = context.discovery.Get();
  std::vector<ObjectRef> missing;
  for (const ManifestObject& object : objects) {
    const auto live = kube::ReadLiveObject(caller.client, *catalog, object.ref);
    if (live.ok() && !*live) missing.push_back(object.ref);
  }
  return missing;
}

absl::StatusOr<Convergence> Preflight(Context& context, const Caller& caller, const ReleaseSnapshot& snapshot,
                                      const Revision* base, const Content& next, Takes takes,
                                      v1::Plan& plan) {
  return RevisionPlanner(context, caller, snapshot, next, plan).Plan(base, takes);
}

std::string ChartOf(const Record& record) { return record.chart + "-" + record.chart_version; }

std::string DescribeHooks(const Record& record, const std::string& event) {
  std::vector<ObjectRef> refs;
  for (const Hook& hook : record.contents.hooks) {
    if (hook.Serves("pre-" + event) || hook.Serves("post-" + event)) refs.push_back(hook.object.ref);
  }
  if (refs.empty()) return "";
  return fmt::format("with the hook{} {}", refs.size() == 1 ? "" : "s", NameSome(refs, kHooksNamed));
}

absl::StatusOr<v1::DiffRevisionsResponse> DiffRevisions(Context& context, const Caller& caller,
                                                        const v1::DiffRevisionsRequest& request) {
  const ReleaseKey key{request.namespace_(), request.name()};
  BELAY_RETURN_IF_ERROR(RequireReadable(context, caller, key));
  BELAY_ASSIGN_OR_RETURN(const ReleaseSnapshot snapshot, ReadKnown(context, key));
  const Release& release = *snapshot.release;
  BELAY_ASSIGN_OR_RETURN(const Tenancy tenancy, TenancyOf(context, caller, release));
  const auto read = [&](int number) -> absl::StatusOr<Content> {
    const Revision* revision = release.Find(number);
    if (revision != nullptr && !revision->body_id.empty() && tenancy.Shows(*revision))
      return ReadContent(context, *revision);
    return NotFound("revision {} of {} is not in the journal", number, release.key);
  };
  if (release.revisions.empty()) return read(request.from_revision()).status();
  const Revision& newest = *release.NewestKnown();
  v1::DiffRevisionsResponse response;
  response.set_from_revision(request.from_revision());
  response.set_to_revision(request.to_revision() == 0 ? newest.record.revision : request.to_revision());
  BELAY_ASSIGN_OR_RETURN(const Budget::Share memory,
                         TakeWorkingMemory(WorkingBytes(context, release.Find(response.from_revision())) +
                                           WorkingBytes(context, release.Find(response.to_revision()))));
  BELAY_ASSIGN_OR_RETURN(const Content from, read(response.from_revision()));
  BELAY_ASSIGN_OR_RETURN(const Content to, read(response.to_revision()));
  for (v1::ObjectChange& change : Compare(from.objects, to.objects, request.show_secrets())) {
    const ObjectRef ref = FromProto(change.object());
    if (release.FindData(ref) != nullptr) change.set_data(true);
    if (change.kind() == v1::ObjectChange::KIND_REMOVED) {
      const ManifestObject* listed = from.record.contents.FindObject(ref);
      if (listed != nullptr && listed->keep) change.set_kind(v1::ObjectChange::KIND_KEPT);
    }
    *response.add_changes() = std::move(change);
  }
  return response;
}

}  // namespace belay::operations
