#include "agent/operations/restore/obstacles.h"

#include "agent/base/status.h"
#include "agent/core/claim_holders.h"
#include "agent/core/teardown.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/operations/permit.h"
#include "agent/operations/restore/garbage.h"
#include "agent/runtime/resources.h"
#include "agent/trash/controller.h"
#include "agent/trash/volume_marks.h"

namespace belay::operations::restore {
namespace {

// On a workload that a restore has stopped: the release, and what to set back. Whoever goes on finds it
// there.
constexpr const char* kStopped = "belay.dev/stopped-by-restore";
constexpr const char* kWhenScaled = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";
constexpr std::chrono::minutes kPermitLifetime{10};

json StoppedState(const json& workload) {
  return ParseJson(kube::Annotation(workload, kStopped)).value_or(json());
}

bool MountsAny(const json& pod_spec, const ClaimsByName& claims) {
  return std::ranges::any_of(At(pod_spec, "/volumes"), [&](const json& volume) {
    return claims.contains(Text(volume, "/persistentVolumeClaim/claimName"));
  });
}

class ObstacleFinder {
 public:
  ObstacleFinder(const Context& context, const Writer& writer, const Draft& draft)
      : context_(context), writer_(writer), draft_(draft), live_(context.inventory.live_data()) {}

  absl::StatusOr<Obstacles> Find() && {
    for (const Rebinding& rebinding : draft_.rebindings) BELAY_RETURN_IF_ERROR(FindClaim(rebinding));
    for (const Piece& secret : draft_.secrets) {
      if (!secret.replaces) continue;
      BELAY_ASSIGN_OR_RETURN(const json live, writer_.Get(secret.ref));
      Place& place = places_[secret.ref.ns];
      if (!live.is_null() && DiffersAsSecret(draft_.mark, secret, live))
        place.secrets.push_back(DumpJson(secret.ref.name));
    }
    for (LiveObject& resource : std::exchange(found_.resources, {})) {
      BELAY_ASSIGN_OR_RETURN(const bool goes, TakeHeldClaims(resource));
      if (goes) found_.resources.push_back(std::move(resource));
    }
    for (Obstacles::Claim& claim : found_.claims) {
      if (claim.volume.empty()) continue;
      BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> volume,
                             trash::ReadVolume(context_.client, claim.volume));
      if (!volume) claim.volume.clear();
      claim.keep |= volume && volume->keep;
      claim.retained = volume && volume->retained();
    }
    // An earlier restore may have stopped a workload in any of them.
    places_[draft_.mark.ns];
    for (const std::string& ns : std::views::keys(draft_.namespace_uids)) places_[ns];
    for (const auto& [ns, place] : places_) {
      BELAY_RETURN_IF_ERROR(FindWorkloads(ns, place));
      if (!place.claims.empty()) BELAY_RETURN_IF_ERROR(FindPods(ns, place));
    }
    BELAY_ASSIGN_OR_RETURN(found_.garbage, FindGarbage(context_, draft_));
    return std::move(found_);
  }

 private:
  struct Place {
    ClaimsByName claims;               // Only their names.
    std::vector<std::string> secrets;  // Their names, in quotes.
  };

  void AddClaim(const json& claim) {
    const LiveObject object = kube::ToLiveObject(claim, ClaimRef("", "").group_kind());
    if (!places_[object.ref.ns].claims.emplace(object.ref.name, nullptr).second) return;
    ReleaseKey release = draft_.key;
    for (const auto all = context_.inventory.AllKnown(); const auto& each : *all) {
      const DataObject* data = each->FindData(object.ref);
      if (data != nullptr && data->uid == object.uid && data->existence == Existence::kLive)
        release = each->key;
    }
    found_.claims.push_back({object, Text(claim, "/spec/volumeName"), release, object.keep});
  }

  absl::Status FindClaim(const Rebinding& rebinding) {
    const ObjectRef& ref = rebinding.claim.ref;
    places_[ref.ns];
    BELAY_ASSIGN_OR_RETURN(const json claim, writer_.Get(ref));
    if (claim.is_null() || Text(claim, "/spec/volumeName") == rebinding.volume_name())
      return absl::OkStatus();
    AddClaim(claim);
    const NamespaceData* place = live_->In(ref.ns);
    if (place == nullptr) return absl::OkStatus();
    for (const auto& [holder_ref, holder] : place->holders) {
      const Piece* piece = FindBy(draft_.resources, &Piece::ref, holder_ref);
      if (piece == nullptr || !holder.claims.contains(ref.name) ||
          FindBy(found_.resources, &LiveObject::ref, holder_ref) != nullptr)
        continue;
      BELAY_ASSIGN_OR_RETURN(const json resource, writer_.Get(holder_ref));
      const LiveObject object = kube::ToLiveObject(resource, holder_ref.group_kind());
      // An operator's finalizer may erase what the old resource shares with the new, such as its backups.
      const bool is_new = piece->copy && !resource.is_null() && piece->copy->uid != object.uid;
      if (is_new && object.owners.empty() && !teardown::HasCustomFinalizer(object))
        found_.resources.push_back(object);
    }
    return absl::OkStatus();
  }

  // Returns whether the resource can go. A claim that has outlived the loss, or is restored already, must
  // stay.
  absl::StatusOr<bool> TakeHeldClaims(const LiveObject& resource) {
    const std::shared_ptr<const Release> release = context_.inventory.Known(draft_.key);
    std::vector<json> claims;
    for (const auto& [ns, place] : live_->namespaces) {
      const ClaimHolder* holder = FindOrNull(place->holders, resource.ref);
      if (holder == nullptr) continue;
      for (const std::string& name : std::views::keys(holder->claims)) {
        BELAY_ASSIGN_OR_RETURN(json claim, writer_.Get(ClaimRef(ns, name)));
        const auto is_rebound = [&](const Rebinding& each) {
          return each.volume_name() == Text(claim, "/spec/volumeName");
        };
        const auto is_survivor = [&](const Copy& copy) {
          return copy.uid == Text(claim, "/metadata/uid") && copy.IsIn(draft_.restore.point);
        };
        if (std::ranges::any_of(draft_.rebindings, is_rebound) ||
            std::ranges::any_of(release->trash.copies, is_survivor))
          return false;
        if (!claim.is_null()) claims.push_back(std::move(claim));
      }
    }
    for (const json& claim : claims) {
      AddClaim(claim);
      for (Obstacles::Claim& each : found_.claims)
        each.keep |= resource.keep && each.object.uid == Text(claim, "/metadata/uid");
    }
    return true;
  }

  absl::Status FindWorkloads(const std::string& ns, const Place& place) {
    for (const char* kind : {"StatefulSet", "Deployment"}) {
      const absl::StatusOr<kube::Target> target = writer_.TargetOf({"apps", kind, ns, ""});
      BELAY_RETURN_IF_ERROR(target.status());
      BELAY_ASSIGN_OR_RETURN(const std::vector<json> workloads, kube::ListAll(context_.client, *target));
      for (const json& workload : workloads) {
        const LiveObject object = kube::ToLiveObject(workload, {"apps", kind});
        if (Text(StoppedState(workload), "/release") == ToString(draft_.key))
          found_.stopped.push_back(object.ref);
        const json& pod = At(workload, "/spec/template/spec");
        const auto has_claims = [&](const json& each) {
          return !core::ClaimsOfTemplate(place.claims, Text(each, "/metadata/name"), object.ref.name).empty();
        };
        const auto reads = [text = DumpJson(pod)](const std::string& secret) {
          return text.find(secret) != std::string::npos;
        };
        // An operator would only scale its own up again.
        if (!object.owners.empty() || Number(workload, "/spec/replicas", 1) == 0) continue;
        if (MountsAny(pod, place.claims) ||
            std::ranges::any_of(At(workload, "/spec/volumeClaimTemplates"), has_claims)) {
          found_.workloads.push_back(object.ref);
        } else if (object.mark == draft_.mark && std::ranges::any_of(place.secrets, reads)) {
          found_.readers.push_back(object.ref);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status FindPods(const std::string& ns, const Place& place) {
    const auto add = [&](std::string_view text) {
      const json pod = ParseJson(text).value_or(json());
      const LiveObject object = kube::ToLiveObject(pod, {"", "Pod"});
      if (object.terminating || !MountsAny(At(pod, "/spec"), place.claims)) return;
      const std::string phase = Text(pod, "/status/phase");
      const bool comes_back = !object.owners.empty() ||
                              FindBy(draft_.objects, &Piece::ref, object.ref) != nullptr ||
                              phase == "Succeeded" || phase == "Failed";
      (comes_back ? found_.pods : found_.bare_pods).push_back(object);
    };
    return kube::List(context_.client, {"", "v1", "pods", ns}, {}, add).status();
  }

  const Context& context_;
  const Writer& writer_;
  const Draft& draft_;
  const std::shared_ptr<const LiveData> live_;
  std::map<std::string, Place> places_;
  Obstacles found_;
};

absl::Status Stop(const Writer& writer, const ReleaseKey& key, const ObjectRef& ref) {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, writer.TargetOf(ref));
  BELAY_ASSIGN_OR_RETURN(const json workload, writer.client().Get(target));
  json state = StoppedState(workload);
  if (!state.is_object())
    state = {{"release", ToString(key)},
             {"replicas", Number(workload, "/spec/replicas", 1)},
             {"whenScaled", Text(workload, kWhenScaled)}};
  json patch = {{"metadata", {{"annotations", {{kStopped, DumpJson(state)}}}}}, {"spec", {{"replicas", 0}}}};
  // Or the claims of its other replicas would go too.
  if (IsStatefulSet(ref) && Text(workload, kWhenScaled) == "Delete")
    patch[json::json_pointer(kWhenScaled)] = "Retain";
  return writer.client().MergePatch(target, patch).status();
}

absl::Status AwaitStopped(const Writer& writer, const ObjectRef& ref) {
  return writer.Await(ToString(ref) + " to stop", [&]() -> absl::Status {
    BELAY_ASSIGN_OR_RETURN(const json workload, writer.Get(ref));
    // If an engine has scaled it up again, its Pods wait for the claims.
    const bool stopping = Number(workload, "/spec/replicas") == 0 && Number(workload, "/status/replicas") > 0;
    return stopping ? Unavailable("it still has Pods") : absl::OkStatus();
  });
}

absl::Status StopAll(const Writer& writer, const ReleaseKey& key, const std::vector<ObjectRef>& workloads,
                     Execution& execution) {
  for (const ObjectRef& workload : workloads) {
    execution.Say("stop " + ToString(workload));
    BELAY_RETURN_IF_ERROR(WithContext(Stop(writer, key, workload), "cannot stop " + ToString(workload)));
  }
  for (const ObjectRef& workload : workloads) BELAY_RETURN_IF_ERROR(AwaitStopped(writer, workload));
  return absl::OkStatus();
}

absl::Status Remove(const Writer& writer, const LiveObject& object) {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, writer.TargetOf(object.ref));
  const absl::Status status = writer.client().Delete(target, {.uid = object.uid});
  return absl::IsAborted(status)
             ? absl::OkStatus()
             : WithContext(IgnoreNotFound(status), "cannot delete " + ToString(object.ref));
}

absl::Status MarkForTrash(Context& context, const Writer& writer, const Obstacles::Claim& claim) {
  BELAY_ASSIGN_OR_RETURN(const json live, writer.Get(claim.object.ref));
  const std::string volume = Text(live, "/spec/volumeName");
  if (volume.empty() || Text(live, "/metadata/uid") != claim.object.uid) return absl::OkStatus();
  BELAY_RETURN_IF_ERROR(
      WithContext(context.trash->InForce(), "the volume " + volume + " would not reach the trash"));
  BELAY_ASSIGN_OR_RETURN(const json ns,
                         context.client.GetMetadata(runtime::Namespaces().Named(claim.object.ref.ns)));
  return context.trash->volumes()->Mark(
      volume, {claim.release, claim.object.uid, Text(ns, "/metadata/uid"), kDefaultRetention}, claim.keep);
}

}  // namespace

absl::StatusOr<Obstacles> FindObstacles(const Context& context, const Writer& writer, const Draft& draft) {
  return ObstacleFinder(context, writer, draft).Find();
}

absl::Status MoveAside(Context& context, const Caller& caller, const Writer& writer, const Draft& draft,
                       const Obstacles& obstacles, Execution& execution) {
  BELAY_RETURN_IF_ERROR(StopAll(writer, draft.key, obstacles.workloads, execution));

  std::map<ReleaseKey, Permit> permits;
  std::vector<LiveObject> going = obstacles.resources;
  std::vector<std::shared_ptr<void>> paused;
  const auto permit = [&](const ReleaseKey& key, const LiveObject& object) {
    if (!object.terminating)
      permits[key].objects.push_back({object.ref.kind, object.ref.ns, object.ref.name});
  };
  for (const LiveObject& resource : obstacles.resources) permit(draft.key, resource);
  for (const Obstacles::Claim& claim : obstacles.claims) {
    // A policy that has the trash off would take the mark away again.
    paused.push_back(context.trash->BeginRestore(claim.release));
    permit(claim.release, claim.object);
    // The guard lets a claim go only by a permit that names its marked volume too.
    if (claim.keep && !claim.volume.empty() && !claim.object.terminating)
      permits[claim.release].objects.push_back({"PersistentVolume", "", claim.volume});
    going.push_back(claim.object);
  }
  for (auto& [key, each] : permits) {
    each = {.release = key,
            .objects = std::move(each.objects),
            .reason = "belay restore " + draft.key.name,
            .expires = Now() + kPermitLifetime};
    BELAY_RETURN_IF_ERROR(WithContext(Grant(context, caller, each).status(),
                                      "cannot permit the deletion of what is in the way"));
  }
  for (const Obstacles::Claim& claim : obstacles.claims)
    BELAY_RETURN_IF_ERROR(MarkForTrash(context, writer, claim));
  context.inventory.ChangeTrash(draft.key,
                                core::trash_change::Displace{Transformed(going, &LiveObject::uid)});
  for (const LiveObject& object : going) {
    execution.Say(fmt::format("delete the new {}", object.ref));
    BELAY_RETURN_IF_ERROR(Remove(writer, object));
  }
  // No new Pod starts on a claim that is being deleted.
  BELAY_ASSIGN_OR_RETURN(const Obstacles now,
                         going.empty() ? Obstacles() : FindObstacles(context, writer, draft));
  for (const LiveObject& pod : now.pods) BELAY_RETURN_IF_ERROR(Remove(writer, pod));
  for (const ReleaseKey& key : std::views::keys(permits)) BELAY_RETURN_IF_ERROR(EndPermits(context, key));
  for (const LiveObject& object : going) BELAY_RETURN_IF_ERROR(writer.AwaitGone({object.ref, object.uid}));
  return StopAll(writer, draft.key, obstacles.readers, execution);
}

absl::Status Start(const Writer& writer, const ObjectRef& workload) {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, writer.TargetOf(workload));
  BELAY_ASSIGN_OR_RETURN(const json live, writer.client().Get(target));
  const json state = StoppedState(live);
  json patch = {{"metadata", {{"annotations", {{kStopped, nullptr}}}}}};
  if (Number(live, "/spec/replicas") == 0) patch["spec"]["replicas"] = Number(state, "/replicas", 1);
  if (Text(state, "/whenScaled") == "Delete") patch[json::json_pointer(kWhenScaled)] = "Delete";
  BELAY_RETURN_IF_ERROR(writer.client().MergePatch(target, patch).status());
  return DropOwnFieldManager(writer.client(), target);
}

absl::Status EndPermits(Context& context, const ReleaseKey& key) {
  BELAY_RETURN_IF_ERROR(context.inventory.RefreshRules(key.ns));
  const ReleaseSnapshot snapshot = context.inventory.Get(key);
  bool ended = false;
  for (const Permit& permit : snapshot.permits) {
    if (permit.spent || permit.expires <= snapshot.now) continue;
    const json status = {{"status", {{"usedAt", FormatTime(Now())}, {"usedFor", "uninstall"}}}};
    BELAY_RETURN_IF_ERROR(
        IgnoreNotFound(context.client.MergePatch(runtime::TargetOf(permit).Sub("status"), status).status()));
    ended = true;
  }
  return ended ? context.inventory.RefreshRules("") : absl::OkStatus();
}

}  // namespace belay::operations::restore
