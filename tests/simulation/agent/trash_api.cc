#include "tests/simulation/agent/trash_api.h"

#include "agent/base/status.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/controllers.h"
#include "tests/simulation/agent/encoding.h"
#include "tests/simulation/agent/people.h"

namespace belay::simulation {
namespace {

// Of the policy it stores the selector alone.
std::string ApplyHold(World& world, Kind kind, const std::string& name, const nlohmann::json& object) {
  Hold hold = world.storage.hold();
  Document document{.name = name};
  if (kind == Kind::kHoldBinding) {
    hold.bound = Text(object, "/spec/policyName") == name &&
                 Contains(Texts(object, "/spec/validationActions"), "Deny");
  } else {
    const nlohmann::json& selector = At(object, "/spec/matchConstraints/objectSelector");
    const nlohmann::json& term = selector.at("matchExpressions").at(0);
    hold.selector = {Text(term, "/key"), Text(term, "/operator") == "NotIn", Texts(term, "/values")};
    document.body = R"(,"spec":{"matchConstraints":{"objectSelector":)" + selector.dump() + "}}";
  }
  world.storage.SetHold(std::move(hold));
  world.store.Put(kind, std::move(document));
  return "{}";
}

absl::StatusOr<std::string> PatchVolume(World& world, const std::string& name, const nlohmann::json& patch) {
  if (const auto ambush = std::exchange(world.on_volume_patch, nullptr)) ambush(name);
  if (!world.agent.running()) return absl::CancelledError("belay has crashed");
  return world.storage.Patch(name, patch);
}

absl::StatusOr<std::string> CreateBoundClaim(World& world, const nlohmann::json& body) {
  const Part claim = PartNamed({.name = Text(body, "/metadata/name")});
  Object& object = world.cluster.objects.at(claim);
  if (object.exists()) return absl::AlreadyExistsError("it already exists");
  world.Say("belay: create {}", RefOf(claim).name);
  AddObject(world, claim);
  object.volume = Text(body, "/spec/volumeName");
  world.store.Publish(claim);
  std::string text;
  Append(DocumentOf(world.cluster, claim, object), true, text);
  return text;
}

absl::StatusOr<std::string> MoveClaimAside(World& world, const std::string& name,
                                           const nlohmann::json& options) {
  const int uid = std::stoi(Text(options, "/preconditions/uid"));
  const Part claim = PartNamed({.name = name});
  const bool live = world.cluster.objects.at(claim).exists();
  BELAY_RETURN_IF_ERROR(DeleteObject(world, world.belay, claim, {.uid = uid}));
  if (live) world.trash_referee.Displaced(uid);
  return "{}";
}

std::string GrantForRestore(World& world, nlohmann::json object) {
  CreatePermit(world, PartNamed({.name = Text(object, "/spec/objects/0/name")}), Seconds(600));
  const Permit& permit = world.cluster.permits.back();
  object["metadata"].update(
      {{"name", permit.name}, {"uid", permit.uid}, {"creationTimestamp", Stamp(permit.created)}});
  return object.dump();
}

std::string SpendPermit(World& world, const std::string& name) {
  Permit& permit = *std::ranges::find(world.cluster.permits, name, &Permit::name);
  permit.used = permit.spent = true;
  world.store.PublishPermit(permit);
  return "{}";
}

}  // namespace

std::optional<absl::StatusOr<std::string>> WriteForTrash(World& world, Kind kind, const std::string& name,
                                                         const kube::Request& request) {
  if (kind == Kind::kRecord || (request.method == "DELETE" && kind != Kind::kClaim)) return std::nullopt;
  const nlohmann::json body = nlohmann::json::parse(request.body);
  if (request.method == "DELETE") return MoveClaimAside(world, name, body);
  const bool creates = request.method == "POST";
  if (kind == Kind::kVolume) return creates ? world.storage.Create(body) : PatchVolume(world, name, body);
  if (kind == Kind::kHoldPolicy || kind == Kind::kHoldBinding) return ApplyHold(world, kind, name, body);
  if (kind == Kind::kConfigMap && Text(body, "/metadata/name") == "belay-trash-probe") {
    if (!world.storage.hold().Selects(TextMap(body, "/metadata/labels"))) return "{}";
    return absl::PermissionDeniedError("belay trash probe");
  }
  // A restore patches only a claim's annotations and field managers.
  if (kind == Kind::kClaim) return creates ? CreateBoundClaim(world, body) : "{}";
  if (kind == Kind::kPermit) return creates ? GrantForRestore(world, body) : SpendPermit(world, name);
  // It goes on making claims, as if an engine had scaled it up again at once.
  if (kind == Kind::kStatefulSet) return "{}";
  return absl::PermissionDeniedError("that is not simulated");
}

}  // namespace belay::simulation
