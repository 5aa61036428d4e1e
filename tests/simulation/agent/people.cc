#include "tests/simulation/agent/people.h"

#include "agent/base/status.h"
#include "agent/operations/action.h"

namespace belay::simulation {

v1::PlanRequest NewRequest() {
  v1::PlanRequest request;
  request.set_namespace_(kKey.ns);
  request.set_name(kKey.name);
  return request;
}

Time CreatePermit(World& world, Part part, Seconds life) {
  Cluster& cluster = world.cluster;
  const std::string name = fmt::format("shop-{}", cluster.permits.size() + 1);
  Permit& permit = cluster.permits.emplace_back(Permit{
      .name = name, .uid = name, .release = kKey, .created = Now(), .expires = Now() + life, .digest = name});
  if (part != kPartCount) permit.objects.push_back({.kind = RefOf(part).kind, .name = RefOf(part).name});
  world.Say("permit {} covers {} for {} s", name, part == kPartCount ? "the release" : RefOf(part).name,
            life.count());
  world.store.PublishPermit(permit);
  return permit.expires;
}

void RecreatePermit(World& world) {
  Permit& permit = world.cluster.permits.back();
  permit = {.name = permit.name,
            .uid = permit.uid + "+",
            .release = kKey,
            .objects = permit.objects,
            .created = Now(),
            .expires = permit.expires,
            .digest = permit.digest};
  world.Say("Git creates permit {} again", permit.name);
  world.store.PublishPermit(permit);
}

void GrantPermit(World& world, Part part, Seconds life) {
  world.referee.Permitted(part, CreatePermit(world, part, life));
}

void SetPolicy(World& world, Settings settings) {
  const int version = world.cluster.NextId();
  world.cluster.policies = {
      {.name = "all", .version = std::to_string(version), .settings = std::move(settings)}};
  world.store.Put(Kind::kPolicy, {.name = "all", .version = version});
}

void MarkKeep(World& world, Part part) {
  Object& object = world.cluster.objects.at(part);
  if (!object.exists() || object.kept != 0) return;
  world.Say("{} is annotated helm.sh/resource-policy=keep", RefOf(part).name);
  world.referee.Editing(part);
  object.kept = world.cluster.NextId();
  world.store.Publish(part);
}

void SetAdopted(World& world, Part part, bool adopted) {
  Object& object = world.cluster.objects.at(part);
  if (!object.exists() || object.adopted == adopted) return;
  world.Say("release {} adopts {}", (adopted ? kAdopter : kKey).name, RefOf(part).name);
  world.referee.Editing(part);
  world.referee.Untrace(part);
  object.adopted = adopted;
  world.store.Publish(part);
}

void Scale(World& world, int replicas) {
  if (!world.cluster.objects[kStatefulSet].exists() || world.cluster.replicas == replicas) return;
  world.Say("{} is scaled to {}", RefOf(kStatefulSet).name, replicas);
  world.referee.Editing(kSecondReplicaClaim);
  world.referee.Untrace(kSecondReplicaClaim);
  world.cluster.replicas = replicas;
  world.store.Publish(kStatefulSet);
}

void DamageHistory(World& world, Damage damage, int revision) {
  Cluster& cluster = world.cluster;
  world.referee.Changing();
  world.referee.Interfered();
  Secret secret = cluster.records.at(revision);
  if (damage == Damage::kLoseAll) {
    world.Say("every record is lost");
    while (!cluster.records.empty()) world.store.RemoveRecord(cluster.records.begin()->first);
  } else if (damage == Damage::kLose) {
    world.Say("record {} is lost", revision);
    world.store.RemoveRecord(revision);
  } else if (damage == Damage::kCorrupt) {
    world.Say("record {} is corrupted", revision);
    secret.corrupt = true;
    world.store.PutRecord(secret);
  } else if (secret.status == HelmStatus::kSuperseded) {
    world.Say("record {} is deployed again", revision);
    secret.status = HelmStatus::kDeployed;
    world.store.PutRecord(secret);
  }
  world.referee.RecordsChanged();
}

void SetNodes(World& world, bool present) {
  world.Say("the nodes {}", present ? "come" : "go");
  world.cluster.has_nodes = present;
  world.store.PublishNodes();
  world.referee.Interfered();
}

absl::Status BelayRecover(World& world, bool writer_gone) {
  v1::PlanRequest request = NewRequest();
  request.mutable_recover()->mutable_writer()->set_gone(writer_gone);
  return world.agent.Perform(request, "");
}

absl::Status BelayLetGo(World& world) {
  v1::PlanRequest request = NewRequest();
  request.mutable_let_go();
  return world.agent.Perform(request, "");
}

absl::StatusOr<Question> PlanDelete(World& world, const v1::DeleteSpec& spec) {
  v1::PlanRequest request = NewRequest();
  *request.mutable_teardown() = spec;
  BELAY_ASSIGN_OR_RETURN(const v1::Plan plan, world.agent.Plan(request));
  if (plan.has_refusal()) return operations::ToStatus(plan.refusal());
  if (plan.steps().empty()) return absl::NotFoundError("there is nothing to do");
  world.Say("belay asks whether to {}", plan.summary());
  request.mutable_teardown()->set_reason(world.referee.PlanShown());
  return Question{std::move(request), plan.digest()};
}

absl::Status AnswerYes(World& world, const Question& question) {
  world.Say("carol says yes");
  absl::Status status = world.agent.Perform(question.request, question.digest);
  if (operations::ReasonOf(status) == v1::REASON_PLAN_CHANGED) world.Count(Seen::kLateYesRefused);
  return status;
}

}  // namespace belay::simulation
