#include "agent/operations/restore/writer.h"

#include "agent/base/status.h"
#include "agent/kube/object.h"

namespace belay::operations::restore {
namespace {

constexpr std::chrono::milliseconds kPollInterval{150};

// The merge patch that takes `from` to `to`.
json MergePatchBetween(const json& from, const json& to) {
  if (!from.is_object() || !to.is_object()) return to;
  json patch = json::object();
  for (const auto& member : from.items()) {
    if (!to.contains(member.key())) patch[member.key()] = nullptr;
  }
  for (const auto& member : to.items()) {
    if (Member(from, member.key()) != member.value())
      patch[member.key()] = MergePatchBetween(Member(from, member.key()), member.value());
  }
  return patch;
}

json WithoutFieldManagers(json object) {
  object["metadata"].erase("managedFields");
  return object;
}

}  // namespace

bool DiffersAsSecret(const ReleaseKey& key, const Piece& piece, const json& live) {
  const std::optional<ReleaseKey> mark = kube::ToLiveObject(live, {}).mark;
  return IsCore(piece.ref, "Secret") && piece.copy && (!mark || mark == key) &&
         At(live, "/data") != At(piece.object, "/data");
}

absl::StatusOr<kube::Target> Writer::TargetOf(const ObjectRef& ref, const json& object) const {
  const std::shared_ptr<const Catalog> catalog = context_.discovery.Get();
  const Resource* resource = catalog->Find(ref.group_kind());
  if (resource == nullptr) return NotFound("the cluster does not serve the kind of {}", ref);
  kube::Target target = kube::TargetFor(*resource, ref);
  if (const std::string api = Text(object, "/apiVersion"); !api.empty())
    target.version = api.substr(api.find('/') + 1);
  return target;
}

absl::StatusOr<json> Writer::Get(const ObjectRef& ref) const {
  const absl::StatusOr<kube::Target> target = TargetOf(ref);
  // A tenant may not read even its own Namespace, and has no need to while that exists.
  absl::StatusOr<json> object = !target.ok()         ? target.status()
                                : target->ns.empty() ? context_.client.GetMetadata(*target)
                                                     : client_.Get(*target);
  return absl::IsNotFound(object.status()) ? json() : object;
}

absl::Status Writer::Await(const std::string& what, absl::FunctionRef<absl::Status()> attempt) const {
  for (;;) {
    if (stop_.stop_requested()) return absl::CancelledError("stopped before " + what);
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    if (Clock::now() >= deadline_)
      return absl::DeadlineExceededError(
          fmt::format("the time ran out waiting for {}: {}", what, Message(status)));
    Pause(kPollInterval, stop_);
  }
}

absl::Status Writer::AwaitGone(const Sighting& object) const {
  return Await(ToString(object.ref) + " to go", [&]() -> absl::Status {
    BELAY_ASSIGN_OR_RETURN(const json live, Get(object.ref));
    if (Text(live, "/metadata/uid") != object.uid) return absl::OkStatus();
    return Unavailable("it has the finalizers [{}]", fmt::join(Texts(live, "/metadata/finalizers"), ", "));
  });
}

// The garbage collector would delete an object whose owners have all gone.
json Writer::LiveOwners(const Piece& piece) const {
  json owners = json::array();
  for (json owner : At(piece.object, "/metadata/ownerReferences")) {
    const ObjectRef ref = kube::RefOf({{"apiVersion", Text(owner, "/apiVersion")},
                                       {"kind", Text(owner, "/kind")},
                                       {"metadata", {{"name", Text(owner, "/name")}}}},
                                      piece.ref.ns);
    // A Pod owns a claim only in order to take it along.
    const auto live =
        IsPod(ref)
            ? std::nullopt
            : kube::ReadLiveObject(context_.client, *context_.discovery.Get(), ref).value_or(std::nullopt);
    if (!live || live->terminating) continue;
    owner["uid"] = live->uid;
    // Setting it takes a right on the owner's finalizers.
    owner.erase("blockOwnerDeletion");
    owners.push_back(std::move(owner));
  }
  return owners;
}

absl::StatusOr<json> Writer::Create(const Piece& piece) {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, TargetOf(piece.ref, piece.object));
  if (!piece.copy && !IsClaim(piece.ref)) {
    const kube::WriteOptions as_helm{.field_manager = draft_.field_manager};
    const bool server_side = draft_.target && draft_.target->server_side;
    return server_side ? client_.Apply(target, piece.object, as_helm)
                       : client_.Create(target.Named(""), piece.object, as_helm);
  }
  json object = WithoutFieldManagers(piece.object);
  const json& owners = object["metadata"]["ownerReferences"] = LiveOwners(piece);
  if (owners.size() < At(piece.object, "/metadata/ownerReferences").size() && !IsClaim(piece.ref))
    orphans_.push_back(&piece);
  BELAY_ASSIGN_OR_RETURN(json created, client_.Create(target.Named(""), object));
  if (!IsClaim(piece.ref)) BELAY_RETURN_IF_ERROR(RestoreFieldManagers(piece));
  return created;
}

absl::Status Writer::RestoreFieldManagers(const Piece& piece) const {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, TargetOf(piece.ref, piece.object));
  const json& managers = At(piece.object, "/metadata/managedFields");
  if (managers.empty()) return DropOwnFieldManager(client_, target);
  return client_.MergePatch(target, {{"metadata", {{"managedFields", managers}}}}).status();
}

absl::Status Writer::ReplaceSecret(const Piece& piece, const json& live) {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, TargetOf(piece.ref));
  const std::string uid = Text(live, "/metadata/uid");
  const std::string version = Text(live, "/metadata/resourceVersion");
  if (Flag(live, "/immutable") || At(live, "/type") != At(piece.object, "/type")) {
    BELAY_RETURN_IF_ERROR(client_.Delete(target, {.uid = uid, .resource_version = version}));
    return Create(piece).status();
  }
  json object = WithoutFieldManagers(piece.object);
  object["metadata"].update(
      {{"uid", uid}, {"resourceVersion", version}, {"ownerReferences", LiveOwners(piece)}});
  BELAY_RETURN_IF_ERROR(client_.Update(target, object).status());
  return RestoreFieldManagers(piece);
}

absl::Status Writer::Deploy(const Piece& piece, bool dry_run) const {
  BELAY_ASSIGN_OR_RETURN(const kube::Target target, TargetOf(piece.ref, piece.listed));
  const kube::WriteOptions as_helm{dry_run, draft_.field_manager};
  if (draft_.target->server_side) return client_.Apply(target, piece.listed, as_helm).status();
  return client_.MergePatch(target, MergePatchBetween(piece.base, piece.listed), as_helm).status();
}

absl::StatusOr<bool> Writer::TryToEnsure(const Piece& piece) {
  if (!TargetOf(piece.ref).ok()) BELAY_RETURN_IF_ERROR(context_.discovery.Refresh());
  if (const absl::Status served = TargetOf(piece.ref).status(); !served.ok())
    return Unavailable("{}", Message(served));
  BELAY_ASSIGN_OR_RETURN(const json live, Get(piece.ref));
  if (live.is_null()) {
    BELAY_RETURN_IF_ERROR(Create(piece).status());
    return true;
  }
  const LiveObject object = kube::ToLiveObject(live, piece.ref.group_kind());
  if (object.terminating) return Unavailable("the one that has its name is being deleted");
  const auto is_gone = [&](const OwnerRef& owner) {
    const auto found = kube::ReadLiveObject(context_.client, *context_.discovery.Get(), owner.ref);
    return found.ok() && (!*found || (*found)->uid != owner.uid);
  };
  if (!object.owners.empty() && std::ranges::all_of(object.owners, is_gone))
    return Unavailable("the garbage collector has yet to delete the one that has its name");
  if (piece.replaces && DiffersAsSecret(draft_.mark, piece, live)) {
    BELAY_RETURN_IF_ERROR(ReplaceSecret(piece, live));
    return true;
  }
  if (piece.base.is_null() || object.mark != draft_.mark) return false;
  BELAY_RETURN_IF_ERROR(Deploy(piece));
  return true;
}

absl::StatusOr<bool> Writer::Ensure(const Piece& piece) {
  bool wrote = false;
  const absl::Status status = Await(ToString(piece.ref), [&] {
    const absl::StatusOr<bool> done = TryToEnsure(piece);
    wrote = done.value_or(false);
    // A Pod needs its namespace's ServiceAccount, which a controller makes.
    const bool early =
        IsPod(piece.ref) && done.status().message().find("service account") != std::string_view::npos;
    const bool raced = absl::IsAlreadyExists(done.status()) || absl::IsAborted(done.status());
    return early || raced ? Unavailable("{}", Message(done.status())) : done.status();
  });
  BELAY_RETURN_IF_ERROR(
      absl::IsCancelled(status) ? status : WithContext(status, "cannot restore " + ToString(piece.ref)));
  return wrote;
}

absl::Status Writer::AddOwners() {
  for (const Piece* piece : std::exchange(orphans_, {})) {
    const json owners = LiveOwners(*piece);
    if (owners.empty()) continue;
    BELAY_ASSIGN_OR_RETURN(const kube::Target target, TargetOf(piece->ref, piece->object));
    BELAY_RETURN_IF_ERROR(
        IgnoreNotFound(client_.MergePatch(target, {{"metadata", {{"ownerReferences", owners}}}}).status()));
  }
  return absl::OkStatus();
}

absl::Status DropOwnFieldManager(const kube::Client& client, const kube::Target& target) {
  BELAY_ASSIGN_OR_RETURN(const json object, client.GetMetadata(target));
  const json others = Filtered(At(object, "/metadata/managedFields"),
                               [](const json& entry) { return Text(entry, "/manager") != "belay"; });
  if (others.empty()) return absl::OkStatus();
  return client.MergePatch(target, {{"metadata", {{"managedFields", others}}}}).status();
}

}  // namespace belay::operations::restore
