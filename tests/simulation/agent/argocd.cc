// Argo CD's application controller. It never prunes or cascades to a CRD.
#include <absl/strings/str_cat.h>

#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/encoding.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

bool SyncApplication(World& world, Chart chart) {
  // A refused prune fails the sync before its applies.
  for (const Part part : kManifestParts) {
    const Object& object = world.cluster.objects.at(part);
    if (chart[part] || part == kCrd || !object.exists() || object.unpruned) continue;
    world.Step(world.controller);
    if (!DeleteObject(world, world.controller, part).ok()) return false;
  }
  for (const Part part : kManifestParts) {
    if (!chart[part] || world.cluster.objects.at(part).exists()) continue;
    world.Step(world.controller);
    CreateObject(world, world.controller, part).IgnoreError();
  }
  return true;
}

// A hook that has failed is deleted, and made again in the next pass.
bool HavePreDeleteHooksPassed(World& world) {
  const Object& job = world.cluster.objects[kWipeJob];
  const bool passed = job.job == JobState::kSucceeded;
  if (job.ended()) {
    DeleteObject(world, world.controller, kWipeJob).IgnoreError();
  } else if (!job.exists()) {
    CreateObject(world, world.controller, kWipeJob).IgnoreError();
  }
  return passed;
}

void DeleteApplication(World& world) {
  Engine& argo = world.engine;
  Application& application = world.cluster.application;
  argo.awaits_hooks = argo.awaits_hooks && !HavePreDeleteHooksPassed(world);
  if (argo.awaits_hooks) return;
  PublishEngine(world);
  for (const Part part : kManifestParts) {
    if (!application.cascades || part == kCrd || world.cluster.objects.at(part).kept != 0) continue;
    world.Step(world.controller);
    if (!DeleteObject(world, world.controller, part).ok()) return;
  }
  world.Say("the Application is gone");
  world.referee.Changing();
  application = {};
  PublishEngine(world);
}

std::string StatusOf(const World& world) {
  const Application& application = world.cluster.application;
  std::string status = R"("resources":[)";
  for (const Part part : kManifestParts) {
    const ObjectRef& ref = RefOf(part);
    const bool extra = !application.chart[part];
    if (extra && (part == kCrd || !world.cluster.objects.at(part).exists())) continue;
    absl::StrAppend(&status, status.ends_with('[') ? "" : ",", R"({"group":")", ref.group,
                    R"(","version":"v1","kind":")", ref.kind, R"(","namespace":")", ref.ns, R"(","name":")",
                    ref.name, extra ? R"(","requiresPruning":true})" : R"("})");
  }
  status += ']';
  if (world.engine.failing) return status + R"(,"operationState":{"phase":"Failed"})";
  if (application.syncs == 0 || application.syncing) return status;
  return status +
         fmt::format(R"(,"history":[{{"id":{0},"revision":"{0}","deployedAt":"{1}"}}],)"
                     R"("operationState":{{"phase":"Succeeded","syncResult":{{"revision":"{0}"}}}},)"
                     R"("sync":{{"revision":"{0}","status":"Synced"}},"health":{{"status":"Healthy"}})",
                     application.syncs, Stamp(application.synced));
}

}  // namespace

void PublishArgoCd(World& world) {
  const Application& application = world.cluster.application;
  if (application.uid == 0) return world.store.Remove(Kind::kApplication, kKey.name);
  std::string metadata =
      fmt::format(R"(,"uid":"{}","creationTimestamp":"{}")", application.uid, Stamp(application.created));
  if (application.deleting) {
    metadata +=
        fmt::format(R"(,"deletionTimestamp":"{}","finalizers":["{}","{}"])", Stamp(application.created),
                    application.cascades ? "resources-finalizer.argocd.argoproj.io" : "",
                    world.engine.awaits_hooks ? "pre-delete-finalizer.argocd.argoproj.io" : "");
  }
  world.store.Put(
      Kind::kApplication,
      {.ns = kKey.ns,
       .name = kKey.name,
       .metadata = std::move(metadata),
       .body = fmt::format(R"(,"spec":{{"destination":{{"name":"in-cluster"}}}}{},"status":{{{}}})",
                           application.syncing ? R"(,"operation":{})" : "", StatusOf(world))});
}

void ReconcileArgoCd(World& world) {
  Engine& argo = world.engine;
  Cluster& cluster = world.cluster;
  Application& application = cluster.application;
  if (application.uid == 0 && argo.wanted) {
    world.Say("the Application is created");
    world.referee.Changing();
    application = {.uid = cluster.install = cluster.NextId(), .created = Now()};
    argo.applied = argo.failing = false;
    world.referee.Reinstalled(application.uid);
    world.referee.Interfered();
    PublishEngine(world);
  } else if (application.uid != 0 && !application.deleting && (!argo.wanted || argo.mistaken)) {
    application.deleting = true;
    application.cascades = world.options.scripted || !world.random.OneIn(4);
    world.Say("the Application is deleted{}", application.cascades ? ", with its objects" : "");
    argo.awaits_hooks = application.chart[kWipeJob];
    argo.mistaken = false;
    world.referee.BeginRemoval();
    PublishEngine(world);
    world.Step(world.controller);
  }
  if (application.deleting) return DeleteApplication(world);
  if (application.uid == 0 || argo.applied || argo.paused) return;
  world.referee.Changing();
  application.chart = argo.chart;
  application.syncing = true;
  PublishEngine(world);
  argo.failing = !SyncApplication(world, application.chart);
  argo.applied = !argo.failing && application.chart == argo.chart;
  application.syncing = false;
  application.syncs += argo.failing ? 0 : 1;
  application.synced = Now();
  PublishEngine(world);
}

}  // namespace belay::simulation
