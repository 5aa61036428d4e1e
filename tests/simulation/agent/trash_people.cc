#include "tests/simulation/agent/trash_people.h"

#include "agent/base/status.h"
#include "agent/operations/action.h"
#include "tests/simulation/agent/controllers.h"
#include "tests/simulation/agent/people.h"

namespace belay::simulation {

void SetRetention(World& world, std::optional<Seconds> retention) {
  world.Say("a policy sets the retention to {} s", retention.value_or(kUsualRetention).count());
  world.trash_referee.RetentionSet(retention.value_or(kUsualRetention));
  SetPolicy(world, {.retention = retention});
}

void JumpWallClock(World& world, Seconds length) {
  world.Say("the wall clock jumps by {} s", length.count());
  world.Count(Seen::kClockJumped);
  world.scheduler.JumpWallClock(length);
}

void BreakGlass(World& world, bool broken) {
  world.Say("the guard is {}", broken ? "deleted" : "back");
  world.cluster.glass_broken = broken;
}

void RetainVolume(World& world, const std::string& name) {
  if (world.storage.volumes().at(name).retained()) return;
  world.Say("the owner of {} sets Retain", name);
  world.storage.Edit(name, [&](PersistentVolume& volume) {
    volume.policy = "Retain";
    world.trash_referee.OwnerRetains(volume);
  });
}

void KeepTrashedVolume(World& world, const std::string& name) {
  if (world.storage.volumes().at(name).label() != "trashed") return;
  world.Say("{} is annotated helm.sh/resource-policy=keep", name);
  world.storage.Edit(name, [&](PersistentVolume& volume) {
    volume.annotations["helm.sh/resource-policy"] = "keep";
    world.trash_referee.OwnerKeeps(volume);
  });
}

void DeleteVolume(World& world, const std::string& name) {
  world.Say("{} is deleted", name);
  world.storage.Edit(name, [](PersistentVolume& volume) { volume.terminating = true; });
}

void ClaimVolumeAgain(World& world, const std::string& name) {
  const PersistentVolume& found = world.storage.volumes().at(name);
  const Part claim = found.claim;
  if (found.terminating || found.claim_uid == 0 || world.cluster.objects.at(claim).exists() ||
      (found.label() != "trashed" && found.label() != "marked"))
    return;
  world.Say("someone claims {} again", name);
  world.trash_referee.ClaimingAgain(found);
  world.storage.Edit(name, [](PersistentVolume& volume) { volume.claim_uid = 0; });
  AddObject(world, claim);
  world.cluster.objects.at(claim).volume = name;
  world.store.Publish(claim);
}

absl::Status BelayEmptyTrash(World& world, Milliseconds hesitation) {
  v1::PlanRequest request = NewRequest();
  request.mutable_empty_trash();
  BELAY_ASSIGN_OR_RETURN(const v1::Plan plan, world.agent.Plan(request));
  std::map<int, int> tenures;  // By disk.
  for (const v1::ObjectChange& change : plan.changes()) {
    const auto volume = world.storage.volumes().find(change.object().name());
    if (change.kind() != v1::ObjectChange::KIND_REMOVED || volume == world.storage.volumes().end()) continue;
    world.Say("belay asks whether to erase {}", volume->first);
    tenures[volume->second.disk] = world.trash_referee.TenureOf(volume->second);
  }
  if (plan.steps().empty()) return absl::NotFoundError("there is nothing to do");
  world.scheduler.Sleep(hesitation);
  for (const auto& [disk, tenure] : tenures) world.trash_referee.Emptying(disk, tenure);
  return AnswerYes(world, {request, plan.digest()});
}

absl::Status BelayRestore(World& world, Part claim) {
  v1::PlanRequest request = NewRequest();
  v1::ObjectRef& object = *request.mutable_restore()->add_objects();
  object.set_kind(RefOf(claim).kind);
  object.set_name(RefOf(claim).name);
  request.mutable_restore()->mutable_timeout()->set_seconds(5);
  world.trash_referee.Restoring(claim);
  absl::Status status = world.agent.Perform(request, "");
  world.trash_referee.RestoreReturned();
  return status;
}

}  // namespace belay::simulation
