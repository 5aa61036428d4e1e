// Argo CD's application controller. It never prunes or cascades to a CRD.
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

Steps SyncApplication(World& world) {
  Application& application = world.cluster.application;
  const Chart chart = application.chart;
  // A refused prune fails the sync before its applies.
  for (const Part part : kManifestParts) {
    if (chart[part] || part == kCrd || !world.cluster.objects.at(part).exists()) continue;
    if (!DeleteObject(world, world.controller, part)) co_return;
    co_yield Pause::kBrief;
  }
  for (const Part part : kManifestParts) {
    if (!chart[part] || world.cluster.objects.at(part).exists()) continue;
    ApplyObject(world, world.controller, part);
    co_yield Pause::kBrief;
  }
  ++application.syncs;
  world.engine.applied = chart == world.engine.chart;
}

// A hook that has failed is deleted, and made again in the next pass.
bool HavePreDeleteHooksPassed(World& world) {
  const Object& job = world.cluster.objects[kWipeJob];
  const bool passed = job.job == JobState::kSucceeded;
  if (job.ended()) {
    DeleteObject(world, world.controller, kWipeJob);
  } else {
    ApplyObject(world, world.controller, kWipeJob);
  }
  return passed;
}

Steps DeleteApplication(World& world) {
  Engine& argo = world.engine;
  Application& application = world.cluster.application;
  argo.awaits_hooks = argo.awaits_hooks && !HavePreDeleteHooksPassed(world);
  if (argo.awaits_hooks) co_return;
  for (const Part part : kManifestParts) {
    if (!application.cascades || part == kCrd || part == kKeptClaim) continue;
    co_yield Pause::kBrief;
    if (!DeleteObject(world, world.controller, part)) co_return;
  }
  world.Say("the Application is gone");
  application = {};
}

}  // namespace

Steps ReconcileArgoCd(World& world) {
  Engine& argo = world.engine;
  Cluster& cluster = world.cluster;
  Application& application = cluster.application;
  if (application.uid == 0 && argo.wanted) {
    world.Say("the Application is created");
    cluster.now += Seconds(1);
    application = {.uid = cluster.install = cluster.NextId(), .created = cluster.now};
    argo.applied = false;
    world.referee.Reinstalled(application.uid);
    world.referee.Interfered();
  } else if (application.uid != 0 && !application.deleting && (!argo.wanted || argo.mistaken)) {
    application.deleting = true;
    application.cascades = !world.random.OneIn(4);
    world.Say("the Application is deleted{}", application.cascades ? ", with its objects" : "");
    argo.awaits_hooks = application.chart[kWipeJob];
    argo.mistaken = false;
    world.referee.BeginRemoval();
    co_yield Pause::kBrief;
  }
  if (application.deleting) {
    co_yield DeleteApplication(world);
  } else if (application.uid != 0 && !argo.applied && !argo.paused) {
    application.chart = argo.chart;
    co_yield SyncApplication(world);
  }
}

}  // namespace belay::simulation
