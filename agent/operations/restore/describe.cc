#include "agent/operations/restore/describe.h"

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/operations/restore/trash_view.h"
#include "agent/trash/controller.h"

namespace belay::operations::restore {
namespace {

class Describer {
 public:
  Describer(Context& context, const Caller& caller, Draft& draft, const Obstacles& obstacles, v1::Plan& plan)
      : context_(context),
        caller_(caller),
        draft_(draft),
        obstacles_(obstacles),
        plan_(plan),
        writer_(context, caller, draft) {}

  absl::Status Describe() && {
    BELAY_RETURN_IF_ERROR(CheckTenancy());
    if (!obstacles_.garbage.empty()) {
      AddStep(plan_,
              "remove the owner references of " + NameSome(Transformed(obstacles_.garbage, &LiveObject::ref)),
              "the owners have gone, and the garbage collector would follow");
    }
    for (const LiveObject& claim : obstacles_.garbage) Need("patch", claim.ref);
    BELAY_RETURN_IF_ERROR(AddPieces(draft_.namespaces, "create the namespace"));
    if (draft_.new_revision != 0) {
      AddStep(plan_,
              fmt::format("write revision {} as pending, a copy of revision {}", draft_.new_revision,
                          draft_.target->record.revision),
              "that keeps Helm and the engines out meanwhile");
      for (const char* verb : {"create", "update"}) Need(verb, {"", "Secret", draft_.key.ns, ""});
    }
    BELAY_RETURN_IF_ERROR(AddPieces(draft_.crds, "create the CRDs"));
    AddObstacles();
    BELAY_RETURN_IF_ERROR(AddPieces(draft_.secrets, "put the Secrets back"));
    for (const Piece& secret : draft_.bystanders) {
      BELAY_ASSIGN_OR_RETURN(const json live, writer_.Get(secret.ref));
      if (live.is_null() || DiffersAsSecret(draft_.mark, secret, live))
        WarnOfSecret(secret.ref, live.is_null() ? "has gone" : "has changed");
    }
    AddRebindings();
    BELAY_RETURN_IF_ERROR(AddPieces(draft_.objects, "put the other objects back", "no hook runs"));
    std::vector<ObjectRef> stopped = obstacles_.ToStop();
    Append(stopped,
           Filtered(obstacles_.stopped, [&](const ObjectRef& ref) { return !Contains(stopped, ref); }));
    if (!stopped.empty()) AddStep(plan_, fmt::format("start {} again", NameSome(stopped)));
    BELAY_RETURN_IF_ERROR(AddPieces(draft_.resources, "put the custom resources back",
                                    "their claims are there before them, for their operator to adopt"));
    if (draft_.new_revision != 0)
      AddStep(plan_, fmt::format("set revision {} to deployed", draft_.new_revision),
              "the next upgrade carries on in place");
    if (plan_.steps().empty() && draft_.resumed) AddStep(plan_, "finish the restore that was begun");
    for (const auto& [verb, group, resource, ns] : rights_)
      BELAY_RETURN_IF_ERROR(Require(context_, caller_, {verb, group, resource, ns}));
    return absl::OkStatus();
  }

 private:
  void Need(const char* verb, const ObjectRef& ref) {
    if (const auto target = writer_.TargetOf(ref); target.ok())
      rights_.emplace(verb, ref.group, target->plural, target->ns);
  }

  absl::Status CheckTenancy() {
    for (const auto& [ns, uid] : draft_.namespace_uids) {
      BELAY_ASSIGN_OR_RETURN(const bool same, IsSameNamespace(context_, ns, uid));
      if (same) continue;
      BELAY_RETURN_IF_ERROR(RequireClusterWide(context_, caller_, ns));
      BELAY_ASSIGN_OR_RETURN(const json live, writer_.Get({"", "Namespace", "", ns}));
      Pin(plan_, Text(live, "/metadata/uid"));
      lost_namespaces_.insert(ns);
      plan_.add_warnings(
          live.is_null() ? fmt::format("The namespace {} has gone, so this takes cluster-wide rights. "
                                       "Whoever gets access to the new one gets its data.",
                                       ns)
                         : fmt::format("The namespace {} may not be the one that the data is from, so this "
                                       "takes cluster-wide rights. Make sure that it has the same owner.",
                                       ns));
    }
    // Their names are not the release's to show.
    const auto is_elsewhere = [&](const Piece& piece) {
      return piece.copy && piece.copy->role == Copy::Role::kInstance && piece.ref.ns != draft_.mark.ns;
    };
    return std::ranges::any_of(draft_.resources, is_elsewhere) ? Require(context_, caller_, ReadRight(""))
                                                               : absl::OkStatus();
  }

  absl::Status AddPieces(std::vector<Piece>& pieces, const std::string& step, const std::string& why = "") {
    const int before = plan_.changes_size();
    const auto live = InParallel(pieces, [&](const Piece& piece) { return writer_.Get(piece.ref); });
    std::vector<Piece> kept;
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      BELAY_RETURN_IF_ERROR(live[index].status());
      BELAY_ASSIGN_OR_RETURN(const bool belongs, AddPiece(pieces[index], *live[index]));
      if (belongs) kept.push_back(std::move(pieces[index]));
    }
    pieces = std::move(kept);
    if (plan_.changes_size() > before) AddStep(plan_, step, why);
    return absl::OkStatus();
  }

  // Returns whether it is part of the restore.
  absl::StatusOr<bool> AddPiece(Piece& piece, const json& live) {
    const ObjectRef& ref = piece.ref;
    const LiveObject object = kube::ToLiveObject(live, ref.group_kind());
    const bool is_data = IsDataKind(ref) || (piece.copy && piece.copy->role == Copy::Role::kData);
    const bool nearby = piece.copy && piece.copy->role == Copy::Role::kNearbySecret && !piece.replaces;
    if (IsCrd(ref))
      kinds_.insert({Text(piece.object, "/spec/group"), Text(piece.object, "/spec/names/kind")});
    if (IsNamespace(ref)) namespaces_[ref.name] = true;
    if (IsNamespace(ref) && (live.is_null() || object.mark == draft_.mark)) own_namespaces_.insert(ref.name);
    if (live.is_null() || object.terminating ||
        FindBy(obstacles_.resources, &LiveObject::ref, ref) != nullptr) {
      // Someone may have deleted it on purpose, or it is another release's operator's to make.
      if (nearby &&
          (!lost_namespaces_.contains(ref.ns) || !At(piece.object, "/metadata/ownerReferences").empty())) {
        if (!lost_namespaces_.contains(ref.ns) && !draft_.rebindings.empty()) WarnOfSecret(ref, "has gone");
        return false;
      }
      BELAY_ASSIGN_OR_RETURN(const bool placed, HasNamespace(ref.ns));
      if (!placed && piece.copy && piece.copy->role == Copy::Role::kInstance) {
        plan_.add_warnings(fmt::format("{} is left out, since its namespace has gone.", ref));
        return false;
      }
      BELAY_ASSIGN_OR_RETURN(const bool misplaced, IsOfEarlierNamespace(piece));
      const auto names_it = [&](const ObjectRef& each) { return core::IsNamed(each, ref); };
      if (misplaced && std::ranges::none_of(draft_.restore.scope.objects, names_it)) {
        plan_.add_warnings(
            fmt::format("{} is left out, since its namespace may not be the one that it was in. If that has "
                        "the same owner, run afterwards: {} --object {}/{}/{}",
                        ref, core::RestoreCommand(draft_.key), ref.kind, ref.ns, ref.name));
        return false;
      }
      if (misplaced) BELAY_RETURN_IF_ERROR(RequireClusterWide(context_, caller_, ref.ns));
      if (!writer_.TargetOf(ref).ok() && !kinds_.contains(ref.group_kind()))
        return Refusal(v1::REASON_RELEASE_STUCK,
                       "the cluster does not serve the kind of {}. Restore or install the release that has "
                       "its CRD first",
                       ref);
      if (IsClaim(ref)) plan_.add_warnings(ComesBackEmpty(ref));
      AddChange(plan_, ref, v1::ObjectChange::KIND_ADDED, is_data);
      Need("create", ref);
      return true;
    }
    if (DiffersAsSecret(draft_.mark, piece, live)) {
      if (piece.replaces) {
        AddChange(plan_, ref, v1::ObjectChange::KIND_CHANGED, false,
                  "the volumes go by its earlier contents; --undo puts the present ones back");
        Need("update", ref);
      } else if (!draft_.rebindings.empty()) {
        WarnOfSecret(ref, "has changed");
      }
    } else if (object.mark && object.mark != draft_.mark && !piece.listed.is_null()) {
      plan_.add_warnings(
          fmt::format("{} is left as it is, since it belongs to release {}.", ref, *object.mark));
    } else if (!piece.base.is_null() && object.mark == draft_.mark) {
      // The API server's reason can quote values.
      if (absl::IsInvalidArgument(writer_.Deploy(piece, /*dry_run=*/true))) {
        plan_.add_warnings(
            fmt::format("{} stays as the new install has it, since it differs in a field that cannot be "
                        "changed. Make sure that it can run on the old data.",
                        ref));
        piece.base = nullptr;
        return true;
      }
      AddChange(plan_, ref, v1::ObjectChange::KIND_CHANGED, is_data, "the new install has it otherwise");
      Need("patch", ref);
    }
    return !nearby;
  }

  // CheckTenancy has seen to the namespaces of the data, and one that the restore makes has no tenant yet.
  absl::StatusOr<bool> IsOfEarlierNamespace(const Piece& piece) {
    const std::string& ns = piece.ref.ns;
    if (!piece.copy || piece.copy->role != Copy::Role::kInstance || ns.empty() ||
        draft_.namespace_uids.contains(ns) || own_namespaces_.contains(ns))
      return false;
    const std::string& uid = piece.copy->namespace_uid;
    if (!is_same_.contains({ns, uid})) {
      BELAY_ASSIGN_OR_RETURN(const bool same, IsSameNamespace(context_, ns, uid));
      is_same_[{ns, uid}] = same;
    }
    return !is_same_[{ns, uid}];
  }

  void WarnOfSecret(const ObjectRef& ref, const char* what) {
    plan_.add_warnings(
        fmt::format("{} {} since, and is left so. If the data needs it as it was, run afterwards: {} "
                    "--object Secret/{}/{}",
                    ref, what, core::RestoreCommand(draft_.key), ref.ns, ref.name));
  }

  absl::StatusOr<bool> HasNamespace(const std::string& ns) {
    if (ns.empty()) return true;
    if (!namespaces_.contains(ns)) {
      BELAY_ASSIGN_OR_RETURN(const auto live, kube::ReadLiveObject(context_.client, *context_.discovery.Get(),
                                                                   {"", "Namespace", "", ns}));
      namespaces_[ns] = live && !live->terminating;
    }
    return namespaces_[ns];
  }

  void AddObstacles() {
    const ReleaseKey& key = draft_.key;
    if (!obstacles_.ToStop().empty()) AddStep(plan_, "stop " + NameSome(obstacles_.ToStop()));
    for (const ObjectRef& workload : obstacles_.ToStop()) Need("patch", workload);
    for (const LiveObject& pod : obstacles_.pods) Need("delete", pod.ref);
    if (!obstacles_.bare_pods.empty()) {
      Refuse(plan_, Refusal(v1::REASON_RELEASE_STUCK,
                            "a claim that is in the way is in use by {}, which nothing would start again. "
                            "Delete that first",
                            NameSome(Transformed(obstacles_.bare_pods, &LiveObject::ref))));
    }
    for (const LiveObject& resource : obstacles_.resources) {
      AddChange(plan_, resource.ref, v1::ObjectChange::KIND_REMOVED, true,
                "it is new, and its operator adopts only the claims that came before it");
      Pin(plan_, resource.uid);
      Need("delete", resource.ref);
    }
    for (const Obstacles::Claim& claim : obstacles_.claims) {
      const ObjectRef& ref = claim.object.ref;
      AddChange(plan_, ref, v1::ObjectChange::KIND_REMOVED, true,
                claim.volume.empty() ? "it is in the way, and has no volume"
                                     : fmt::format("it is in the way; its volume {} goes to the trash, {}",
                                                   claim.volume, StayOf(claim)));
      Pin(plan_, claim.object.uid);
      RefuseExchangeForMissingDisk(claim);
      Need("delete", ref);
      rights_.emplace("create", "belay.dev", "deletepermits", claim.release.ns);
      if (const absl::Status in_force = context_.trash->InForce(); !in_force.ok() && !claim.volume.empty())
        Refuse(plan_, Refusal(v1::REASON_DATA_AT_RISK,
                              "{} is in the way, and its volume would not reach the trash: {}", ref,
                              Message(in_force)));
      if (claim.release == key) continue;
      if (draft_.restore.scope.objects.empty() && key.name != kUnjudged) {
        Refuse(
            plan_,
            Refusal(v1::REASON_OTHER_OWNER,
                    "{} now belongs to release {}. To give that the old volume, run: {} --object pvc/{}/{}",
                    ref, claim.release, core::RestoreCommand(key), ref.ns, ref.name));
      }
      plan_.add_warnings(
          fmt::format("{} belongs to release {}, which gets the old volume.", ref, claim.release));
    }
    if (!obstacles_.claims.empty())
      AddStep(plan_, "delete the claims that were made since", "their volumes go to the trash");
  }

  std::string StayOf(const Obstacles::Claim& claim) const {
    if (claim.keep) return "and stays there, marked helm.sh/resource-policy=keep";
    if (claim.retained) return "and stays there, since its reclaim policy is Retain";
    const Seconds retention =
        core::RetentionOf(claim.release, context_.inventory.Get(claim.release).settings);
    return "and is erased after " + FormatDuration(retention > Seconds() ? retention : kDefaultRetention);
  }

  // A PersistentVolume also goes when its disk is erased behind the agent's back.
  void RefuseExchangeForMissingDisk(const Obstacles::Claim& claim) {
    const RestoreScope& scope = draft_.restore.scope;
    for (const Rebinding& rebinding : draft_.rebindings) {
      const TrashedVolume& entry = rebinding.item.entry;
      const bool doubtful = !rebinding.item.volume && !entry.uid.empty() && !entry.retained;
      const bool named =
          scope.from == entry.name || FindBy(scope.objects, &ObjectRef::name, entry.name) != nullptr;
      if (!doubtful || named || draft_.resumed || claim.volume.empty() || entry.claim.ref != claim.object.ref)
        continue;
      Refuse(plan_, Refusal(v1::REASON_DATA_AT_RISK,
                            "{} has a volume, and the old one's disk may have been erased with its "
                            "PersistentVolume. If the storage system still has it, run: {} --from {}",
                            claim.object.ref, core::RestoreCommand(draft_.key), entry.name));
    }
  }

  void AddRebindings() {
    for (const Rebinding& rebinding : draft_.rebindings) {
      const TrashedVolume& entry = rebinding.item.entry;
      AddChange(plan_, entry.claim.ref, v1::ObjectChange::KIND_ADDED, true,
                fmt::format("with the volume {} ({}){}", entry.name, entry.size,
                            entry.time == Time() ? "" : ", in the trash since " + FormatTime(entry.time)));
      Pin(plan_, entry.uid + entry.claim.uid);
      for (const char* verb : {"create", "patch"}) Need(verb, entry.claim.ref);
      if (rebinding.volume.is_null()) continue;
      const ObjectRef volume{"", "PersistentVolume", "", rebinding.volume_name()};
      AddChange(plan_, volume, v1::ObjectChange::KIND_ADDED, true,
                fmt::format("for the same disk, since someone has deleted {}", entry.name));
      Need("create", volume);
    }
    if (!draft_.rebindings.empty()) AddStep(plan_, "bind the claims to their old volumes");
  }

  Context& context_;
  const Caller& caller_;
  Draft& draft_;
  const Obstacles& obstacles_;
  v1::Plan& plan_;
  const Writer writer_;
  std::set<std::tuple<std::string, std::string, std::string, std::string>> rights_;
  std::set<std::string> lost_namespaces_;
  std::set<std::string> own_namespaces_;
  std::map<std::string, bool> namespaces_;                       // Whether each exists, or is about to.
  std::map<std::pair<std::string, std::string>, bool> is_same_;  // By a Namespace's name and UID.
  std::set<GroupKind> kinds_;                                    // Those that the restore's CRDs define.
};

}  // namespace

absl::Status Describe(Context& context, const Caller& caller, Draft& draft, const Obstacles& obstacles,
                      v1::Plan& plan) {
  absl::Status status = Describer(context, caller, draft, obstacles, plan).Describe();
  // A refused plan's steps would run.
  if (plan.has_refusal()) plan.clear_steps();
  return status;
}

}  // namespace belay::operations::restore
