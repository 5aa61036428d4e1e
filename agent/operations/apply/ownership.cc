#include "agent/operations/apply/ownership.h"

#include "agent/base/status.h"
#include "agent/core/classify.h"
#include "agent/model/containers.h"

namespace belay::operations {
namespace {

bool OverwritesSecret(const Drift& drift) {
  const auto is_data = [](const Field& field) {
    return field.path.starts_with(".data") || field.path.starts_with(".stringData");
  };
  return IsCore(drift.live->ref, "Secret") &&
         (!drift.doubt.empty() || std::ranges::any_of(drift.fields, is_data));
}

}  // namespace

// Taking an object changes the release that has it, so it takes the rights to do that.
absl::StatusOr<Taking::Owner*> Taking::OwnerOf(const ReleaseKey& mark) {
  if (Owner* known = FindOrNull(owners_, mark)) return known;
  const ReleaseKey key = context_.inventory.MarkedBy(mark)->key;
  // Anyone can write marks, even those that no release can have.
  if (runtime::IsReleaseName(key.ns) && runtime::IsReleaseName(key.name)) {
    for (const char* verb : {"list", "update"}) {
      BELAY_RETURN_IF_ERROR(WithContext(Require(context_, caller_, {verb, "", "secrets", key.ns}),
                                        fmt::format("cannot take an object from release {}", key)));
    }
    BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key));
  }
  return &(owners_[mark] = {context_.inventory.Known(key)});
}

absl::Status Taking::Add(const json& target, const Drift& drift, v1::ObjectChange& change) {
  const LiveObject& live = *drift.live;
  const ObjectRef ref = FromProto(change.object());
  Pin(plan_, live.uid);
  change.set_adopted(true);
  if (!At(target, "/spec/volumeClaimTemplates").empty()) change.set_data(true);
  if (!live.mark) {
    change.set_why("it is taken, and belongs to no Helm release");
    if (OverwritesSecret(drift)) plan_.add_warnings(fmt::format("The data of {} will be overwritten.", ref));
    return absl::OkStatus();
  }
  BELAY_ASSIGN_OR_RETURN(Owner* const owner, OwnerOf(*live.mark));
  change.set_owner(ToString(*live.mark));
  change.set_why(fmt::format("it is taken from release {}", *live.mark));
  if (owner->release->FindData(ref) != nullptr) change.set_data(true);
  owner->objects.push_back(ref);
  if (change.data()) owner->data.push_back(ref);
  if (OverwritesSecret(drift)) owner->overwritten_secrets.push_back(ref);
  return absl::OkStatus();
}

void Taking::Finish() {
  for (const auto& [mark, owner] : owners_) Judge(owner);
}

void Taking::Judge(const Owner& owner) {
  const Release& other = *owner.release;
  const ReleaseKey& key = snapshot_.release->key;
  const bool guarded = context_.in_agent() && context_.inventory.enforcing();
  const auto refuse = [&](const std::string& why) { Refuse(plan_, Refusal(v1::REASON_DATA_AT_RISK, why)); };

  const bool has_data = !owner.data.empty() || std::ranges::any_of(other.ledger.data, &DataObject::MayExist);
  if (has_data && !owner.overwritten_secrets.empty()) {
    refuse(fmt::format(
        "this would overwrite {} of release {}, whose data may be of no use without it. Give the chart "
        "the Secret's present contents, or another name for its own",
        NameSome(owner.overwritten_secrets), other.key));
  } else if (!owner.overwritten_secrets.empty()) {
    plan_.add_warnings(
        fmt::format("The data of {} will be overwritten.", NameSome(owner.overwritten_secrets)));
  }
  for (const v1::ObjectChange& change : plan_.changes()) {
    const ObjectRef ref = FromProto(change.object());
    if (change.kind() == v1::ObjectChange::KIND_REMOVED && other.FindData(ref) != nullptr)
      refuse(fmt::format("this would delete {} of release {}: {}", ref, other.key, change.why()));
  }
  if (!owner.data.empty() && other.level == Level::kProtected && !core::GuardsData(key, snapshot_.settings)) {
    refuse(
        fmt::format("this would take {} from the Protected release {}, and a ReleasePolicy keeps belay from "
                    "guarding the data of {}",
                    NameSome(owner.data), other.key, key));
  }
  if (!other.IsInstalled()) return;
  if (!owner.data.empty() && !guarded) {
    refuse(
        fmt::format("this would take {0} from release {1}, whose next upgrade or uninstall could still "
                    "delete it, since no "
                    "agent is guarding this change. To end that release and hand all its objects over, run: "
                    "belay let-go {2} -n {3} --to {4}",
                    NameSome(owner.data), other.key, other.key.name, other.key.ns, key));
  }
  plan_.add_warnings(
      fmt::format("Release {} still lists {}. Leave that out of its chart, or its next upgrade with Helm "
                  "takes it back.{}",
                  other.key, NameSome(owner.objects),
                  guarded ? "" : " With no agent on guard, Helm may also delete it for that release."));
}

}  // namespace belay::operations
