#include "tests/simulation/agent/cluster.h"

#include <ranges>
#include <string>

namespace belay::simulation {

const Secret* Cluster::Last() const {
  for (const auto& [revision, secret] : std::views::reverse(records)) {
    if (!secret.corrupt) return &secret;
  }
  return nullptr;
}

const Secret* Cluster::Deployed() const {
  for (const auto& [revision, secret] : std::views::reverse(records)) {
    if (!secret.corrupt && secret.status == HelmStatus::kDeployed) return &secret;
  }
  return nullptr;
}

const Secret* Cluster::Find(int revision) const {
  const auto found = records.find(revision);
  return found == records.end() ? nullptr : &found->second;
}

std::vector<ObjectRef> Cluster::Missing(const Contents& contents) const {
  std::vector<ObjectRef> missing;
  for (const ManifestObject& object : contents.objects) {
    if (!objects.at(PartNamed(object.ref)).exists()) missing.push_back(object.ref);
  }
  return missing;
}

LiveObject Cluster::Read(Part part) const {
  const Object& object = objects.at(part);
  LiveObject live{.ref = RefOf(part),
                  .uid = std::to_string(object.uid),
                  .created = object.created,
                  .terminating = object.terminating,
                  .keep = part == kKeptClaim,
                  .allow_delete = object.allow_delete};
  if (IsHook(part)) {
    live.hook_events = {EventOf(part)};
  } else if (part == kOrder) {
    live.finalizers = {"shop.io/refund"};
  } else if (!tracked) {
    live.mark = kKey;
  }
  return live;
}

HookRun Cluster::ReadJob(Part hook) const {
  const Object& job = objects.at(hook);
  return {.object = Read(hook),
          .started = job.started,
          .running = job.job == JobState::kRunning,
          .suspended = job.suspended,
          .failed = job.job == JobState::kFailed,
          .succeeded = job.job == JobState::kSucceeded};
}

Record Decode(const Secret& secret) {
  Record record{.release = kKey,
                .revision = secret.revision,
                .install = std::to_string(secret.install),
                .status = secret.status,
                .description = secret.description,
                .chart = "shop",
                .deployed_at = secret.deployed_at,
                .contents = ContentsOf(secret.chart),
                .digest = std::to_string(secret.chart.to_ulong()),
                .uid = std::to_string(secret.uid),
                .resource_version = std::to_string(secret.version),
                .created = secret.created};
  for (Hook& hook : record.contents.hooks)
    hook.phase = secret.phases.at(PartNamed(hook.object.ref) - kMigrateJob);
  return record;
}

}  // namespace belay::simulation
