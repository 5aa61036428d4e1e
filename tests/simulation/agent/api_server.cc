#include "tests/simulation/agent/api_server.h"

#include "tests/simulation/agent/admission_policy.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

using core::Verb;

bool Admitted(World& world, bool webhook_allows, bool policy_refuses) {
  if (!webhook_allows) {
    world.Say("    refused by the webhook");
  } else if (policy_refuses) {
    world.Say("    refused by the floor");
    if (!world.agent.up()) world.Count(Seen::kPolicyRefused);
  }
  return webhook_allows && !policy_refuses;
}

bool RefusesObject(const World& world, PolicyRequest::Verb verb, Part part) {
  return PolicyRefuses(world.admission_policy, {.verb = verb,
                                                .object = world.cluster.Read(part),
                                                .tracking_id = world.cluster.tracked ? kKey.name : ""});
}

bool RefusesRecord(const World& world, PolicyRequest::Verb verb, const Secret& record) {
  const std::string status(ToString(record.status));
  const ObjectRef ref{"", "Secret", kKey.ns,
                      "sh.helm.release.v1." + kKey.name + ".v" + std::to_string(record.revision)};
  return PolicyRefuses(world.admission_policy,
                       {.verb = verb, .object = {.ref = ref, .status_label = status}, .new_status = status});
}

void Store(World& world, Secret& secret) {
  Cluster& cluster = world.cluster;
  secret.version = cluster.NextId();
  secret.modified = cluster.now;
  cluster.records[secret.revision] = secret;
  if (const Secret* last = cluster.Last()) cluster.install = last->install;
  world.agent.RecordChanged(secret.revision);
}

}  // namespace

bool ApplyObject(World& world, Client& client, Part part) {
  Cluster& cluster = world.cluster;
  if (cluster.objects.at(part).exists()) return true;
  world.Say("{}: create {}", client.name, RefOf(part).name);
  world.referee.Requested(client);
  if (IsHook(part)) {
    const bool allowed = !world.agent.up() || world.agent.AdmitObject(client, Verb::kCreate, part);
    if (!Admitted(world, allowed, RefusesObject(world, PolicyRequest::Verb::kCreate, part))) return false;
  }
  cluster.now += Seconds(1);
  cluster.objects.at(part) = {
      .uid = cluster.NextId(), .created = cluster.now, .install = cluster.install, .made_by = client.writing};
  world.referee.Created(client, part);
  return true;
}

bool DeleteObject(World& world, Client& client, Part part) {
  Cluster& cluster = world.cluster;
  Object& object = cluster.objects.at(part);
  if (!object.exists()) return true;
  world.Say("{}: delete {}", client.name, RefOf(part).name);
  world.referee.Requested(client);
  if ((part == kWipeJob || part == kNotifyJob) && !client.is_belay()) world.referee.DeleteHookRecycled();
  // The webhook has the admission policy pass each deletion that it allows.
  const bool up = world.agent.up();
  const bool allowed = !up || world.agent.AdmitObject(client, Verb::kDelete, part);
  if (!Admitted(world, allowed, !up && RefusesObject(world, PolicyRequest::Verb::kDelete, part)))
    return false;

  world.referee.Deleting(client, part);
  if (part == kOrder) {
    object.terminating = true;
  } else {
    object = {};
  }
  if (part == kCrd) cluster.objects[kOrder] = {};
  return true;
}

bool CreateRecord(World& world, Client& client, Secret& secret) {
  Cluster& cluster = world.cluster;
  world.Say("{}: create record {} as {}, with chart {}", client.name, secret.revision,
            ToString(secret.status), Listing{secret.chart});
  world.referee.Requested(client);
  if (!Admitted(world, !world.agent.up() || world.agent.AdmitRevision(secret), false)) return false;
  if (cluster.records.contains(secret.revision)) return false;
  cluster.now += Seconds(1);
  secret.uid = cluster.NextId();
  secret.created = cluster.now;
  Store(world, secret);
  world.referee.RecordCreated(client, secret);
  return true;
}

bool UpdateRecord(World& world, Client& client, Secret secret) {
  const Secret* before = world.cluster.Find(secret.revision);
  if (before == nullptr) return false;
  world.Say("{}: write record {} as {}", client.name, secret.revision, ToString(secret.status));
  world.referee.Requested(client);
  secret.uid = before->uid;
  secret.created = before->created;
  if (IsUninstall(secret.status)) world.referee.UninstallTried(client, *before);
  const bool allowed = !world.agent.up() || world.agent.AdmitRecordUpdate(client, secret);
  if (!Admitted(world, allowed, RefusesRecord(world, PolicyRequest::Verb::kUpdate, secret))) return false;
  world.referee.RecordUpdating(client, *before, secret);
  Store(world, secret);
  return true;
}

bool DeleteRecord(World& world, Client& client, int revision) {
  const Secret* record = world.cluster.Find(revision);
  if (record == nullptr) return true;
  world.Say("{}: delete record {}", client.name, revision);
  world.referee.Requested(client);
  const bool up = world.agent.up();
  const bool allowed = !up || world.agent.AdmitRecordDelete(client, revision);
  if (!Admitted(world, allowed,
                !up && !client.is_belay() && RefusesRecord(world, PolicyRequest::Verb::kDelete, *record)))
    return false;
  world.referee.RecordDeleting(client);
  world.cluster.records.erase(revision);
  if (const Secret* last = world.cluster.Last()) world.cluster.install = last->install;
  world.referee.RecordsChanged();
  world.agent.RecordChanged(revision);
  return true;
}

void RunControllers(World& world) {
  Cluster& cluster = world.cluster;
  if (cluster.objects[kOrder].terminating && cluster.OperatorRuns()) {
    world.Say("the operator clears its finalizer");
    cluster.objects[kOrder] = {};
  }
  for (const Part hook : kHookParts) {
    Object& job = cluster.objects.at(hook);
    if (!job.exists() || job.ended() || job.suspended || !cluster.has_nodes) continue;
    if (!std::exchange(job.started, true)) {
      job.job = JobState::kRunning;
    } else {
      job.job = !world.calm && world.random.OneIn(4) ? JobState::kFailed : JobState::kSucceeded;
    }
    world.Say("job {} {}", RefOf(hook).name,
              job.job == JobState::kRunning  ? "runs"
              : job.job == JobState::kFailed ? "fails"
                                             : "succeeds");
  }
}

}  // namespace belay::simulation
