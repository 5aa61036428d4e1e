#include "agent/operations/restore/draft.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include "agent/base/status.h"
#include "agent/core/teardown.h"
#include "agent/helm/manifest.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "agent/operations/apply/fields.h"
#include "agent/operations/restore/draft_records.h"
#include "agent/trash/controller.h"
#include "agent/trash/copy_format.h"
#include "agent/trash/volume_marks.h"

namespace belay::operations::restore {
namespace {

using Role = Copy::Role;

// What says that it is bound, or is to be provisioned, is for the controller manager to write again.
void DropBinding(json& object) {
  json annotations = json::object();
  for (const auto& [name, value] : TextMap(object, "/metadata/annotations")) {
    const bool binds =
        name == "pv.kubernetes.io/bind-completed" || name == "pv.kubernetes.io/bound-by-controller";
    if (!binds) annotations[name] = value;
  }
  object["metadata"]["annotations"] = std::move(annotations);
}

json ClaimFor(const ObjectRef& ref, const json& volume) {
  json spec = {{"accessModes", At(volume, "/spec/accessModes")},
               {"resources", {{"requests", {{"storage", Text(volume, "/spec/capacity/storage")}}}}},
               {"storageClassName", Text(volume, "/spec/storageClassName")},
               {"volumeMode", At(volume, "/spec/volumeMode")}};
  return {{"apiVersion", "v1"},
          {"kind", ref.kind},
          {"metadata", {{"name", ref.name}}},
          {"spec", std::move(spec)}};
}

// Each kind has its own words for it: secretName, secretKeyRef.name, existingSecret, superuserSecret.name.
void AddSecretNames(const json& value, bool names_secret, std::set<std::string>& names) {
  if (value.is_string() && names_secret) names.insert(value.get<std::string>());
  if (!value.is_structured()) return;
  for (const auto& member : value.items()) {
    const bool inherits = names_secret && (value.is_array() || member.key() == "name");
    AddSecretNames(member.value(),
                   inherits || absl::StrContains(absl::AsciiStrToLower(member.key()), "secret"), names);
  }
}

class Drafter {
 public:
  Drafter(const Context& context, const Release& release, const core::Loss& loss,
          const std::vector<core::TrashItem>& items)
      : context_(context),
        catalog_(context.discovery.Get()),
        release_(release),
        loss_(loss),
        items_(items),
        named_(loss.restore.scope.objects) {}

  absl::StatusOr<Draft> Make() && {
    BELAY_ASSIGN_OR_RETURN(base_, DraftRecords(context_, release_, loss_, draft_));
    draft_.mark =
        draft_.target ? ReleaseKey{draft_.target->record.objects_ns(), release_.key.name} : release_.mark();
    if (const auto owner = context_.inventory.MarkedBy(draft_.mark);
        owner->key != release_.key && owner->IsInstalled()) {
      return Refusal(v1::REASON_OTHER_OWNER,
                     "its objects would have the marks of release {}, which is installed", owner->key);
    }
    BELAY_RETURN_IF_ERROR(AddRevision());
    BELAY_RETURN_IF_ERROR(AddCopies());
    for (const TrashedVolume& volume : loss_.volumes) BELAY_RETURN_IF_ERROR(AddRebinding(volume));
    BELAY_RETURN_IF_ERROR(AddVanishedVolumes());
    BELAY_RETURN_IF_ERROR(CheckNamed());
    Arrange();
    return std::move(draft_);
  }

 private:
  absl::StatusOr<json> ReadCopy(const std::string& body_id) const {
    BELAY_ASSIGN_OR_RETURN(const std::string bytes, context_.inventory.ReadBody(release_.key, body_id));
    BELAY_ASSIGN_OR_RETURN(json object, ParseJson(bytes));
    if (!At(object, "/metadata").is_object()) return DataLoss("the journal's copy {} is no object", body_id);
    return object;
  }

  Piece& PieceFor(const ObjectRef& given) {
    const ObjectRef ref = catalog_->Scoped(given);
    const auto known = pieces_.find(ref);
    // Until its CRD is back, nothing says that a kind is cluster-scoped.
    const auto listed = known == pieces_.end() && ref.ns.empty()
                            ? pieces_.find({ref.group, ref.kind, draft_.mark.ns, ref.name})
                            : known;
    if (listed != pieces_.end()) return listed->second;
    order_.push_back(ref);
    return pieces_[ref] = {.ref = ref};
  }

  absl::Status AddRevision() {
    if (!draft_.target) return absl::OkStatus();
    const Content& target = *draft_.target;
    BELAY_ASSIGN_OR_RETURN(const helm::Documents documents, helm::ReadDocuments(target.secret));
    for (const json& object : std::views::values(target.objects))
      AddSecretNames(object, false, secret_names_);
    // A hook's settings and accounts stay after it has run, and workloads may rely on them.
    const std::vector<Hook>& hooks = target.record.contents.hooks;
    for (std::size_t index = 0; index < std::min(hooks.size(), documents.hooks.size()); ++index) {
      const Hook& hook = hooks[index];
      const ObjectRef& ref = hook.object.ref;
      const bool runs =
          IsJobOrPod(ref) || ref.group == "batch" || ref.group == "apps" || !(IsBuiltIn(ref) || IsCrd(ref));
      if (runs || hook.IsScratch() || !(hook.Serves("pre-install") || hook.Serves("post-install"))) continue;
      BELAY_ASSIGN_OR_RETURN(Objects objects, ReadObjects(documents.hooks[index], draft_.mark.ns));
      if (json* object = FindOrNull(objects, ref)) PieceFor(ref).object = std::move(*object);
    }
    for (const ManifestObject& listed : target.record.contents.objects) {
      const json* object = FindOrNull(target.objects, listed.ref);
      if (object == nullptr || !At(*object, "/metadata").is_object()) continue;
      if (IsJob(listed.ref)) {
        if (draft_.new_revision != 0)
          draft_.warnings.push_back(
              fmt::format("{} is not run again. The next upgrade runs it.", listed.ref));
        continue;
      }
      Piece& piece = PieceFor(listed.ref);
      piece.object = piece.listed = WithMarks(*object, draft_.mark);
      if (const json* base = FindOrNull(base_, listed.ref); base != nullptr && *base != *object)
        piece.base = *base;
    }
    return absl::OkStatus();
  }

  absl::Status AddCopies() {
    for (const Copy* copy : loss_.copies) {
      if (copy->role == Role::kNamespace) draft_.namespace_uids[copy->ref.name] = copy->uid;
      Piece& piece = PieceFor(copy->ref);
      BELAY_ASSIGN_OR_RETURN(piece.object, ReadCopy(copy->body_id));
      piece.copy = *copy;
      if (!IsCore(copy->ref, "Secret")) continue;
      piece.base = nullptr;
      // A chart's existingSecret, say.
      if (secret_names_.contains(copy->ref.name)) piece.copy->role = Role::kSecret;
    }
    return absl::OkStatus();
  }

  absl::Status AddRebinding(const TrashedVolume& entry) {
    const core::TrashItem* item =
        FindIf(items_, [&](const core::TrashItem& each) { return each.entry.uid == entry.uid; });
    if (item == nullptr) return Aborted("the trash of {} has just changed", release_.key);
    BELAY_ASSIGN_OR_RETURN(json volume, ReadCopy(entry.body_id));
    const std::optional<Volume>& live = item->volume;
    if (live && !live->claim.ref.name.empty() && live->claim.ref != entry.claim.ref)
      return Refusal(v1::REASON_OTHER_OWNER, "someone has reserved the volume {} for {}", entry.name,
                     live->claim.ref);
    Rebind(*item, std::move(volume));
    return absl::OkStatus();
  }

  void Rebind(const core::TrashItem& item, json volume) {
    const TrashedVolume& entry = item.entry;
    Rebinding& rebinding = draft_.rebindings.emplace_back(Rebinding{item, PieceFor(entry.claim.ref)});
    json& claim = rebinding.claim.object;
    if (claim.is_null()) claim = ClaimFor(entry.claim.ref, volume);
    claim.erase(trash::kVolumeMember);
    DropBinding(claim);
    const bool terminating = item.volume && item.volume->terminating;
    claim["spec"]["volumeName"] = terminating ? trash::TwinName(entry.name) : entry.name;
    // The point speaks for the volume's Namespace only if it has this very claim.
    const bool of_point = rebinding.claim.copy && rebinding.claim.copy->uid == entry.claim.uid;
    std::string& namespace_uid =
        draft_.namespace_uids.try_emplace(entry.claim.ref.ns, entry.namespace_uid).first->second;
    if (!of_point && namespace_uid != entry.namespace_uid) namespace_uid.clear();
    if (!rebinding.claim.copy && release_.key.name != kUnjudged)
      draft_.warnings.push_back(fmt::format(
          "The journal has no copy of {}, so it may lack labels, and Secrets from its time are not restored.",
          entry.claim.ref));
    if (!item.shared_with.empty() && item.shared_with != rebinding.volume_name())
      draft_.warnings.push_back(
          fmt::format("The volume {} has the same disk as {}. Make sure that no Pod uses that one.",
                      entry.name, item.shared_with));
    if (item.volume && !terminating) return;
    DropBinding(volume);
    if (item.volume ? item.volume->keep : entry.keep) trash::AddKeepMark(volume);
    rebinding.volume = std::move(volume);
    if (!item.volume)
      draft_.warnings.push_back(fmt::format(
          "Someone has deleted the PersistentVolume {}. It is made again, and its disk may have gone.",
          entry.name));
  }

  // With its owner's Retain, a volume that is deleted before its claim vanishes along with that.
  absl::Status AddVanishedVolumes() {
    for (const Copy* copy : loss_.copies) {
      const json volume = IsClaim(copy->ref) && !IsRebound(copy->ref) && IsInScope(PieceFor(copy->ref))
                              ? Member(PieceFor(copy->ref).object, trash::kVolumeMember)
                              : json();
      if (volume.is_null()) continue;
      // A copy from the end of a restore shows the trash's Retain.
      const Volume copied = trash::ToVolume(volume);
      if (copied.own_policy() != "Retain") continue;
      const std::string& name = copied.name;
      BELAY_ASSIGN_OR_RETURN(const std::optional<Volume> live, trash::ReadVolume(context_.client, name));
      if (live || !context_.trash->volumes()->SharerOf(copied).empty()) continue;
      Rebind({release_.key,
              {.name = name,
               .claim = {copy->ref, copy->uid},
               .size = Text(volume, "/spec/capacity/storage"),
               .retention = kDefaultRetention}},
             volume);
    }
    return absl::OkStatus();
  }

  bool IsRebound(const ObjectRef& claim) const {
    return std::ranges::any_of(draft_.rebindings, [&](const Rebinding& each) {
      return each.claim.ref == claim || (IsVolume(claim) && each.item.entry.name == claim.name);
    });
  }

  bool IsNamed(const ObjectRef& ref) const {
    return std::ranges::any_of(named_, [&](const ObjectRef& each) { return core::IsNamed(each, ref); });
  }

  // A CRD comes with its instances, and a resource with the Secrets that it owned.
  bool IsInScope(const Piece& piece) const {
    if (named_.empty() || IsNamed(piece.ref)) return true;
    if (IsCore(piece.ref, "Secret"))
      return std::ranges::any_of(kube::ToLiveObject(piece.object, {}).owners,
                                 [&](const OwnerRef& owner) { return IsNamed(owner.ref); });
    return std::ranges::any_of(named_, [&](const ObjectRef& each) {
      const Piece* crd = FindOrNull(pieces_, CrdRef(each.name));
      return crd != nullptr && IsNamed(crd->ref) &&
             piece.ref.group_kind() ==
                 GroupKind{Text(crd->object, "/spec/group"), Text(crd->object, "/spec/names/kind")};
    });
  }

  absl::Status CheckNamed() const {
    for (const ObjectRef& ref : named_) {
      const bool is_volume = ref.kind == "PersistentVolume" || ref.kind == "PersistentVolumeClaim";
      const auto has_volume = [&](const Rebinding& each) {
        return core::IsNamed(ref, each.claim.ref) || ref.kind == "PersistentVolume";
      };
      const auto is_piece = [&](const ObjectRef& each) { return core::IsNamed(ref, each); };
      if (loss_.resumed || (is_volume ? std::ranges::any_of(draft_.rebindings, has_volume)
                                      : std::ranges::any_of(order_, is_piece)))
        continue;
      const TrashedVolume* other =
          FindIf(loss_.others, [&](const TrashedVolume& each) { return core::IsNamed(ref, each.claim.ref); });
      if (other == nullptr)
        return NotFound("neither the trash nor the journal of {} has {}", release_.key, ref);
      return Refusal(
          v1::REASON_DATA_AT_RISK,
          "an earlier restore passed over the volumes of {}. To take one, name it: {} --object pv/{}", ref,
          core::RestoreCommand(release_.key), other->name);
    }
    return absl::OkStatus();
  }

  // An operator would start afresh on a resource whose claims another release has yet to restore.
  bool AwaitsItsRelease(const Piece& piece) {
    const std::optional<ReleaseKey> mark = kube::ToLiveObject(piece.object, {}).mark;
    if (!piece.copy || piece.copy->role != Role::kInstance || !mark || mark == draft_.mark) return false;
    const auto is_waiting = [](const TrashedVolume& volume) { return !volume.passed_over; };
    const std::shared_ptr<const Release> owner = context_.inventory.MarkedBy(*mark);
    if (std::ranges::none_of(owner->trash.volumes, is_waiting)) return false;
    draft_.warnings.push_back(fmt::format("{} is left to its own release. Afterwards, run: {}", piece.ref,
                                          core::RestoreCommand(owner->key)));
    return true;
  }

  void Arrange() {
    std::set<std::string> needed;
    if (draft_.new_revision != 0) needed = {release_.key.ns, draft_.mark.ns};
    for (const Rebinding& rebinding : draft_.rebindings) needed.insert(rebinding.claim.ref.ns);
    for (const std::string& ns : needed) {
      Piece& piece = PieceFor({"", "Namespace", "", ns});
      if (piece.object.is_null())
        piece.object = {{"apiVersion", "v1"}, {"kind", "Namespace"}, {"metadata", {{"name", ns}}}};
    }
    const std::vector<ObjectRef> wanted = Filtered(order_, [&](const ObjectRef& ref) {
      return !IsRebound(ref) &&
             (IsInScope(pieces_[ref]) || (IsNamespace(ref) && needed.contains(ref.name))) &&
             !AwaitsItsRelease(pieces_[ref]);
    });
    for (const auto& [ref, piece] : pieces_) {
      const bool own = piece.copy && piece.copy->role == Role::kSecret;
      if (own && !draft_.rebindings.empty() && !Contains(wanted, ref)) draft_.bystanders.push_back(piece);
    }
    const std::shared_ptr<const LiveData> live = context_.inventory.live_data();
    for (const Copy* copy : loss_.copies) {
      const Claim* claim = IsClaim(copy->ref) ? live->FindClaim(copy->ref) : nullptr;
      const auto is_named = [&](const ObjectRef& holder) { return IsNamed(holder); };
      if (claim != nullptr && claim->uid == copy->uid && !claim->owners.empty() &&
          (named_.empty() || std::ranges::any_of(copy->holders, is_named)))
        draft_.owned_claims.push_back({copy->ref, copy->uid});
    }
    for (const ObjectRef& ref : wanted) {
      Piece piece = std::move(pieces_[ref]);
      if (loss_.resumed && IsClaim(ref) && piece.copy) draft_.other_claims.push_back(piece);
      // The plan warns of those that the revision lists.
      if (IsClaim(ref) && piece.copy && piece.listed.is_null() && live->FindClaim(ref) == nullptr)
        draft_.warnings.push_back(ComesBackEmpty(ref));
      // A copy of a claim names its volume, which has gone.
      if (IsClaim(ref) && piece.copy) piece = {.ref = ref, .object = piece.listed, .listed = piece.listed};
      if (piece.object.is_null()) continue;
      piece.replaces =
          piece.copy && IsCore(ref, "Secret") &&
          (IsNamed(ref) || (loss_.restore.replaces_secrets && piece.copy->role == Role::kSecret));
      (IsNamespace(ref)                      ? draft_.namespaces
       : IsCrd(ref)                          ? draft_.crds
       : IsCore(ref, "Secret")               ? draft_.secrets
       : teardown::IsBuiltInGroup(ref.group) ? draft_.objects
                                             : draft_.resources)
          .push_back(std::move(piece));
    }
  }

  const Context& context_;
  const std::shared_ptr<const Catalog> catalog_;
  const Release& release_;
  const core::Loss& loss_;
  const std::vector<core::TrashItem>& items_;
  const std::vector<ObjectRef>& named_;
  Draft draft_{
      .key = release_.key, .restore = loss_.restore, .resumed = loss_.resumed, .field_manager = kHelmManager};
  std::set<std::string> secret_names_;  // Those that the revision refers to.
  Objects base_;
  std::map<ObjectRef, Piece> pieces_;
  std::vector<ObjectRef> order_;
};

}  // namespace

absl::StatusOr<Draft> MakeDraft(const Context& context, const Release& release, const core::Loss& loss,
                                const std::vector<core::TrashItem>& items) {
  return Drafter(context, release, loss, items).Make();
}

}  // namespace belay::operations::restore
