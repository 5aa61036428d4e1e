#include "tests/simulation/agent/controllers.h"

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

void AddObject(World& world, Part part, int made_by) {
  Cluster& cluster = world.cluster;
  const int uid = cluster.NextId();
  cluster.objects.at(part) = {.uid = uid,
                              .created = Now(),
                              .install = cluster.install,
                              .made_by = made_by,
                              .changed = Clock::now(),
                              .kept = part == kKeptClaim ? uid : 0};
  world.store.Publish(part);
  if (part == cluster.bound_claim) AddObject(world, kVolume);
  if (world.options.trash && IsClaim(RefOf(part))) world.storage.ClaimAdded(part);
}

void RemoveObject(World& world, Part part) {
  Cluster& cluster = world.cluster;
  if (world.options.trash && IsClaim(RefOf(part))) return world.storage.DeleteClaim(part);
  if (!std::exchange(cluster.objects.at(part), {}).exists()) return;
  world.store.Publish(part);
  if (part == kCrd) RemoveObject(world, kOrder);
  if (part == cluster.bound_claim) RemoveObject(world, kVolume);
  if (part != kStatefulSet || !cluster.deletes_claims) return;
  for (const Part claim : kReplicaClaims) RemoveObject(world, claim);
}

void RunControllers(World& world) {
  Cluster& cluster = world.cluster;
  if (cluster.objects[kOrder].terminating && cluster.OperatorRuns()) {
    world.Say("the operator clears its finalizer");
    RemoveObject(world, kOrder);
  }
  for (const Part claim : kReplicaClaims) {
    if (!cluster.objects[kStatefulSet].exists() || cluster.IsScaledAway(claim) ||
        cluster.objects.at(claim).exists())
      continue;
    world.Say("the StatefulSet makes {}", RefOf(claim).name);
    AddObject(world, claim);
  }
  for (const Part hook : kJobParts) {
    Object& job = cluster.objects.at(hook);
    if (!job.exists() || job.ended() || job.suspended || (!cluster.has_nodes && !job.expired)) continue;
    if (job.expired) {
      job.job = JobState::kFailed;
    } else if (job.job != JobState::kRunning) {
      job.job = JobState::kRunning;
      job.started = cluster.NextId();
    } else {
      const Outcome outcome = world.Draw(world.hooks);
      if (outcome == Outcome::kHang) continue;
      job.job = outcome == Outcome::kFail ? JobState::kFailed : JobState::kSucceeded;
    }
    if (job.job == JobState::kFailed) world.last_failed_job = job.uid;
    world.store.Publish(hook);
    world.Say("job {} {}", RefOf(hook).name,
              job.job == JobState::kRunning  ? "runs"
              : job.job == JobState::kFailed ? "fails"
                                             : "succeeds");
  }
}

}  // namespace belay::simulation
