#include "tests/simulation/agent/api_server.h"

#include "agent/base/status.h"
#include "tests/simulation/agent/admission_policy.h"
#include "tests/simulation/agent/controllers.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

using core::Verb;

// As the rules of the webhook's configuration have it. Zero when they do not match.
Milliseconds WebhookTimeout(const core::GuardScope& scope, const Admission& request) {
  constexpr Milliseconds kUsual{3000};
  constexpr Milliseconds kForUninstalls{20'000};
  if (request.part == kPartCount) {
    if (request.verb != Verb::kUpdate) return kUsual;
    const std::array statuses = {request.before->status, request.after->status};
    if (std::ranges::any_of(statuses, IsUninstall)) return kForUninstalls;
    return std::ranges::count(statuses, HelmStatus::kSuperseded) > 0 ? kUsual : Milliseconds();
  }
  const GroupKind kind = RefOf(request.part).group_kind();
  const bool hooks = scope.hook_kinds.contains(kind);
  const bool matches =
      request.verb == Verb::kDelete
          ? IsData(request.part) || (request.part != kOrder && (hooks || scope.object_kinds.contains(kind)))
          : IsHook(request.part) &&
                ((hooks && request.part != kMigrateJob) || !scope.tracking_labels.empty());
  return matches ? kUsual : Milliseconds();
}

bool IsRefusedByPolicy(const Cluster& cluster, const Admission& request) {
  const core::GuardPlan& plan = cluster.guard->plan;
  const bool is_record = request.part == kPartCount;
  const bool matches = request.verb == Verb::kCreate
                           ? IsHook(request.part)
                           : is_record || IsData(request.part) ||
                                 plan.scope.object_kinds.contains(RefOf(request.part).group_kind());
  if (!matches) return false;
  using Propagation = PolicyRequest::Propagation;
  constexpr std::array kVerbs = {PolicyRequest::Verb::kCreate, PolicyRequest::Verb::kUpdate,
                                 PolicyRequest::Verb::kDelete};
  return PolicyRefuses(*plan.parameter,
                       {.verb = kVerbs.at(static_cast<std::size_t>(request.verb)),
                        .object = is_record ? MetadataOf(*request.before) : cluster.Read(request.part),
                        .user = request.client.name,
                        .tracking_id = cluster.tracked ? kKey.name : "",
                        .new_status = request.after ? std::string(ToString(request.after->status)) : "",
                        .changes_data = !request.after || !request.client.is_belay() ||
                                        request.after->aside == request.before->aside,
                        .propagation = request.cascading ? Propagation::kCascade : Propagation::kUnset,
                        .by_uid = request.by_uid});
}

// One request, from its arrival to the verdict of admission.
class Attempt {
 public:
  Attempt(World& world, Client& client) : world_(world), client_(client), crashes_(world.agent.crashes()) {
    if (client.killed) throw Killed();
    passage = world.referee.Arrived(client);
  }

  // Empty when the object has changed meanwhile, and the API server begins again.
  std::optional<absl::Status> Admit(const Admission& request, absl::FunctionRef<bool()> changed) {
    const Cluster& cluster = world_.cluster;
    if (!cluster.guard || cluster.glass_broken) return absl::OkStatus();
    if (world_.on_request) world_.on_request(request);
    const Milliseconds timeout = WebhookTimeout(cluster.guard->plan.scope, request);
    const bool uninstalls = request.after && IsUninstall(request.after->status);
    world_.referee.UninstallsInReview(uninstalls ? 1 : 0);
    const std::optional<Verdict> verdict =
        timeout == Milliseconds() ? std::nullopt : world_.agent.Review(request, timeout);
    world_.referee.UninstallsInReview(uninstalls ? -1 : 0);
    // The agent may have begun a removal, whatever becomes of the request.
    if (uninstalls) world_.referee.BeginRemoval(passage.arrived);
    if (request.verb == Verb::kDelete && (IsData(request.part) || request.part == kStatefulSet))
      world_.referee.DeleteJudged(client_, request.part, passage);
    if (client_.killed) throw Killed();
    if (client_.is_belay() && crashes_ != world_.agent.crashes())
      return absl::CancelledError("belay is gone");
    passage.reviewed = verdict.has_value();
    if (verdict && verdict->refused) {
      Count(request);
      if (client_.refusal.empty()) client_.refusal = verdict->text;
      if (uninstalls && !verdict->held_off) world_.referee.UninstallRefused(client_, *request.after, passage);
      if (!verdict->not_found) return Refuse(request, "the webhook");
      world_.Count(request.object.adopted ? Seen::kAdoptedLeft : Seen::kKeptLeft);
      Say(request, "the webhook, as not found");
      return absl::NotFoundError("the webhook");
    }
    if (changed()) return std::nullopt;
    if (IsRefusedByPolicy(cluster, request)) {
      if (!verdict) world_.Count(Seen::kPolicyRefused);
      return Refuse(request, "the admission policy");
    }
    Say(request, "");
    world_.referee.Requested(client_);
    return absl::OkStatus();
  }

  Passage passage;

 private:
  void Count(const Admission& request) const {
    if (world_.cluster.tracked) return world_.Count(Seen::kCascadeRefused);
    if (IsData(request.part)) world_.Count(Seen::kDataDeleteRefused);
    if (request.part == kVolume) world_.Count(Seen::kVolumeDeleteRefused);
    if (IsReplicaClaim(request.part)) world_.Count(Seen::kReplicaClaimDeleteRefused);
    if (world_.cluster.TakesClaims(request.part)) world_.Count(Seen::kStatefulSetDeleteRefused);
    if (request.after) world_.Count(request.before ? Seen::kUninstallRefused : Seen::kUpgradeRefused);
  }

  absl::Status Refuse(const Admission& request, const char* layer) const {
    Say(request, layer);
    return absl::PermissionDeniedError(layer);
  }

  void Say(const Admission& request, std::string_view refuser) const {
    if (!world_.tracing()) return;
    constexpr std::array kVerbs = {"create", "write", "delete"};
    const std::optional<Secret>& record = request.after ? request.after : request.before;
    std::string what = record ? fmt::format("record {}", record->revision) : RefOf(request.part).name;
    if (request.after) what += fmt::format(" as {}", ToString(record->status));
    if (request.after && request.before && request.after->aside != request.before->aside)
      what += request.after->aside ? ", set aside" : ", put back";
    if (request.after && !request.before) what += " with " + NamesIn(record->chart);
    world_.Say("{}: {} {}{}{}", client_.name, kVerbs.at(static_cast<std::size_t>(request.verb)), what,
               refuser.empty() ? "" : ": refused by ", refuser);
  }

  World& world_;
  Client& client_;
  const int crashes_;
};

absl::Status Check(Preconditions only, int uid, int version) {
  const bool met = (only.uid == 0 || only.uid == uid) && (only.version == 0 || only.version == version);
  return met ? absl::OkStatus() : absl::AbortedError("the object has been modified");
}

int VersionOf(const Cluster& cluster, int revision) {
  const Secret* record = cluster.Find(revision);
  return record == nullptr ? 0 : record->version;
}

void SetWriter(const World& world, const Client& client, Secret& record) {
  record.modified = Now();
  record.manager = client.is_belay()                                           ? "belay"
                   : client.role == Role::kEngine && world.engine.is_sveltos() ? "manager"
                                                                               : "Helm";
}

}  // namespace

absl::Status CreateObject(World& world, Client& client, Part part) {
  const Object& object = world.cluster.objects.at(part);
  Attempt attempt(world, client);
  const Admission request{.client = client, .verb = Verb::kCreate, .part = part};
  const std::optional<absl::Status> status = attempt.Admit(request, [&] { return object.exists(); });
  BELAY_RETURN_IF_ERROR(status.value_or(absl::AlreadyExistsError("it already exists")));
  AddObject(world, part, client.writing);
  world.referee.Created(client, part, attempt.passage);
  return absl::OkStatus();
}

absl::Status DeleteObject(World& world, Client& client, Part part, Preconditions only) {
  Object& object = world.cluster.objects.at(part);
  if (!object.exists()) return absl::OkStatus();
  Attempt attempt(world, client);
  if ((part == kWipeJob || part == kNotifyJob) && !client.is_belay()) world.referee.DeleteHookRecycled();
  for (std::optional<absl::Status> status; !status;) {
    if (!object.exists()) return absl::OkStatus();
    BELAY_RETURN_IF_ERROR(Check(only, object.uid, object.version));
    const Admission request{
        .client = client, .part = part, .object = object, .by_uid = only.uid != 0, .cascading = true};
    status = attempt.Admit(request, [&] { return object.version != request.object.version; });
    if (status) BELAY_RETURN_IF_ERROR(*status);
  }
  world.referee.Deleting(client, part, attempt.passage);
  if (part == kOrder) {
    object.terminating = true;
    world.store.Publish(part);
  } else {
    RemoveObject(world, part);
  }
  return absl::OkStatus();
}

absl::Status CreateRecord(World& world, Client& client, Secret& record) {
  Cluster& cluster = world.cluster;
  Attempt attempt(world, client);
  record.uid = record.version = 0;
  record.created = {};
  SetWriter(world, client, record);
  const std::optional<absl::Status> status =
      attempt.Admit({.client = client, .verb = Verb::kCreate, .after = record}, [&] {
        return cluster.records.contains(record.revision) ||
               (record.revision == 1 && cluster.IsFirstNameReserved());
      });
  BELAY_RETURN_IF_ERROR(status.value_or(absl::AlreadyExistsError("it already exists")));
  record.uid = cluster.NextId();
  record.created = Now();
  if (record.origin == 0) record.origin = record.uid;
  world.store.PutRecord(record);
  world.referee.RecordCreated(client, record, attempt.passage);
  return absl::OkStatus();
}

absl::Status UpdateRecord(World& world, Client& client, Secret record, Preconditions only) {
  const Cluster& cluster = world.cluster;
  Attempt attempt(world, client);
  SetWriter(world, client, record);
  for (std::optional<absl::Status> status; !status;) {
    const Secret* before = cluster.Find(record.revision);
    if (before == nullptr) {
      world.referee.RecordMissed(client, record);
      return absl::NotFoundError("there is no such record");
    }
    BELAY_RETURN_IF_ERROR(Check(only, before->uid, before->version));
    record.uid = before->uid;
    record.version = before->version;
    record.created = before->created;
    if (IsUninstall(record.status)) world.referee.UninstallTried(client, *before, attempt.passage);
    status = attempt.Admit({.client = client, .verb = Verb::kUpdate, .before = *before, .after = record},
                           [&] { return VersionOf(cluster, record.revision) != record.version; });
    if (status) BELAY_RETURN_IF_ERROR(*status);
    if (IsUninstall(record.status) && !attempt.passage.reviewed && cluster.Find(record.revision) == nullptr)
      ++client.unseen_writes;
  }
  world.referee.RecordUpdating(client, *cluster.Find(record.revision), record, attempt.passage);
  world.store.PutRecord(record);
  world.referee.RecordsChanged();
  return absl::OkStatus();
}

absl::Status DeleteRecord(World& world, Client& client, int revision, Preconditions only) {
  const Cluster& cluster = world.cluster;
  if (cluster.Find(revision) == nullptr) return absl::OkStatus();
  Attempt attempt(world, client);
  for (std::optional<absl::Status> status; !status;) {
    const Secret* before = cluster.Find(revision);
    if (before == nullptr) return absl::OkStatus();
    BELAY_RETURN_IF_ERROR(Check(only, before->uid, before->version));
    const Admission request{.client = client,
                            .before = *before,
                            .by_uid = only.uid != 0,
                            .cascading = client.is_belay() || &client == &world.kubectl};
    status = attempt.Admit(request, [&] { return VersionOf(cluster, revision) != request.before->version; });
    if (status) BELAY_RETURN_IF_ERROR(*status);
  }
  world.referee.RecordDeleting(client);
  world.store.RemoveRecord(revision);
  world.referee.RecordsChanged();
  return absl::OkStatus();
}

}  // namespace belay::simulation
