#include "tests/simulation/agent/helm.h"

#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

using enum HelmStatus;

constexpr int kHookTimeoutSteps = 12;

// Helm ignores the failure of most such writes.
bool Write(World& world, Client& helm, Secret& record, HelmStatus status, const char* description) {
  record.status = status;
  record.description = description;
  return UpdateRecord(world, helm, record);
}

Steps RunHelmHook(World& world, Client& helm, Secret& record, Part hook, HelmFlags flags) {
  helm.ok = true;
  if (flags.no_hooks || !record.chart[hook]) co_return;
  helm.ok = DeleteObject(world, helm, hook);  // before-hook-creation
  if (!helm.ok) co_return;
  co_yield Pause::kBrief;
  record.PhaseOf(hook) = "Running";
  UpdateRecord(world, helm, record);
  co_yield Pause::kBrief;

  const Object& job = world.cluster.objects.at(hook);
  helm.ok = !job.exists() && ApplyObject(world, helm, hook);
  if (helm.ok) {
    helm.awaited_job = job.uid;
    for (int i = 0; i < kHookTimeoutSteps && job.uid == helm.awaited_job && !job.ended(); ++i) {
      co_yield Pause::kWaiting;
    }
    // Helm 3 takes the deletion of a Job for its success, unless it has seen it fail.
    const bool deleted = job.uid != helm.awaited_job;
    helm.ok =
        deleted ? !helm.helm4 && world.last_failed_job != helm.awaited_job : job.job == JobState::kSucceeded;
    helm.awaited_job = 0;
  }
  record.PhaseOf(hook) = helm.ok ? "Succeeded" : "Failed";
}

// Applies `next`, prunes what only `base` has, and waits for the workloads.
Steps Converge(World& world, Client& helm, Chart base, Chart next) {
  for (const Part part : kManifestParts) {
    if (!next[part] || world.cluster.objects.at(part).exists()) continue;
    ApplyObject(world, helm, part);
    co_yield Pause::kBrief;
  }
  for (const Part part : kManifestParts) {
    if (!base[part] || next[part] || part == kKeptClaim) continue;
    // Helm 3 leaves behind what it may not prune.
    helm.ok = DeleteObject(world, helm, part) || !helm.helm4;
    if (!helm.ok) co_return;
    co_yield Pause::kBrief;
  }
  while (!helm.reliable && !world.random.OneIn(3)) co_yield Pause::kWaiting;
  helm.ok = helm.reliable || !world.random.OneIn(4);
}

// Prunes the history, sparing the deployed revision, and then stores `record`.
Steps StoreRevision(World& world, Client& helm, Secret& record, HelmFlags flags) {
  const Cluster& cluster = world.cluster;
  std::vector<int> prunable;
  int excess = 1 - flags.max_history;
  for (const auto& [revision, secret] : cluster.records) {
    excess += secret.corrupt ? 0 : 1;
    if (!secret.corrupt && &secret != cluster.Deployed()) prunable.push_back(revision);
  }
  for (int i = 0; i < excess && i < std::ssize(prunable); ++i) {
    helm.ok = DeleteRecord(world, helm, prunable[i]);
    if (!helm.ok) co_return;
    co_yield Pause::kBrief;
  }
  record.deployed_at = cluster.now;
  helm.ok = CreateRecord(world, helm, record);
  if (helm.ok) co_yield Pause::kBrief;
}

Steps SupersedeDeployed(World& world, Client& helm) {
  const std::map<int, Secret> records = world.cluster.records;
  for (auto entry : records) {
    Secret& old = entry.second;
    if (old.corrupt || old.status != kDeployed) continue;
    Write(world, helm, old, kSuperseded, old.description);
    co_yield Pause::kBrief;
  }
}

Steps CleanUpOnFail(World& world, Client& helm, int record_uid) {
  for (const Part part : kManifestParts) {
    if (world.cluster.objects.at(part).made_by != record_uid) continue;
    DeleteObject(world, helm, part);
    co_yield Pause::kBrief;
  }
}

Steps Purge(World& world, Client& helm, std::vector<int> history) {
  for (const int revision : history) {
    helm.ok = DeleteRecord(world, helm, revision);
    if (!helm.ok) co_return;
    co_yield Pause::kBrief;
  }
}

}  // namespace

Steps HelmInstall(World& world, Client& helm, Chart chart, HelmFlags flags) {
  helm.Finish(false);
  Secret record{.revision = 1, .status = kPendingInstall, .chart = chart, .install = world.cluster.NextId()};
  if (const Secret* last = world.cluster.Last()) {
    if (last->status != kUninstalled && last->status != kFailed) co_return;
    Secret replaced = *last;
    record.revision = replaced.revision + 1;
    if (replaced.status == kUninstalled)
      Write(world, helm, replaced, kSuperseded, "superseded by new release");
  }
  co_yield Pause::kBrief;
  co_yield StoreRevision(world, helm, record, flags);
  if (!helm.ok) co_return;
  co_yield Converge(world, helm, Chart(), chart);
  const bool ok = helm.ok;
  if (ok) {
    Write(world, helm, record, kDeployed, "Install complete");
  } else if (flags.atomic) {
    co_yield HelmUninstall(world, helm, flags);
  } else {
    Write(world, helm, record, kFailed, "Release failed");
  }
  helm.Finish(ok);
}

Steps HelmUpgrade(World& world, Client& helm, Chart chart, HelmFlags flags) {
  helm.Finish(false);
  const Secret* last = world.cluster.Last();
  if (last == nullptr || IsPending(last->status)) co_return;
  const Secret* deployed = world.cluster.Deployed();
  if (deployed == nullptr && last->status != kFailed && last->status != kSuperseded) co_return;
  Secret base = deployed == nullptr ? *last : *deployed;
  Secret record{
      .revision = last->revision + 1, .status = kPendingUpgrade, .chart = chart, .install = base.install};
  co_yield Pause::kBrief;

  co_yield StoreRevision(world, helm, record, flags);
  if (!helm.ok) co_return;
  co_yield RunHelmHook(world, helm, record, kMigrateJob, flags);
  if (helm.ok) co_yield Converge(world, helm, base.chart, chart);
  if (helm.ok) {
    Write(world, helm, base, kSuperseded, base.description);
    co_yield Pause::kBrief;
    helm.Finish(Write(world, helm, record, kDeployed, "Upgrade complete"));
    co_return;
  }
  Write(world, helm, record, kFailed, "Upgrade failed");
  helm.Finish(false);
  co_yield Pause::kBrief;
  if (flags.cleanup_on_fail) co_yield CleanUpOnFail(world, helm, record.uid);
  if (flags.atomic && base.status == kDeployed) co_yield HelmRollback(world, helm, base.revision, flags);
  helm.Finish(false);
}

Steps HelmDeploy(World& world, Client& helm, Chart chart, HelmFlags flags) {
  const Secret* last = world.cluster.Last();
  const bool installs = last == nullptr || last->status == kUninstalled;
  return (installs ? HelmInstall : HelmUpgrade)(world, helm, chart, flags);
}

Steps HelmRollback(World& world, Client& helm, int target, HelmFlags flags) {
  helm.Finish(false);
  const Secret* wanted = world.cluster.Find(target);
  if (wanted == nullptr || wanted->corrupt) co_return;
  Secret current = *world.cluster.Last();
  Secret record{.revision = current.revision + 1,
                .status = kPendingRollback,
                .description = "Rollback to N",
                .chart = wanted->chart,
                .install = current.install};
  co_yield Pause::kBrief;

  co_yield StoreRevision(world, helm, record, flags);
  if (!helm.ok) co_return;
  co_yield Converge(world, helm, current.chart, record.chart);
  const bool ok = helm.ok;
  if (ok) co_yield SupersedeDeployed(world, helm);
  Write(world, helm, record, ok ? kDeployed : kFailed, ok ? record.description : "Rollback failed");
  helm.Finish(ok);
}

Steps HelmUninstall(World& world, Client& helm, HelmFlags flags) {
  helm.Finish(false);
  if (world.cluster.Last() == nullptr) co_return;
  Secret record = *world.cluster.Last();
  std::vector<int> history;
  for (const auto& [revision, secret] : world.cluster.records) {
    if (!secret.corrupt) history.push_back(revision);
  }
  co_yield Pause::kBrief;
  if (record.status == kUninstalled) {
    if (!flags.keep_history) co_yield Purge(world, helm, history);
    co_return;
  }

  record.status = kUninstalling;
  record.description = "Deletion in progress";
  // With a pre-delete hook, the first write of the status is the hook's.
  if (flags.no_hooks || !record.chart[kWipeJob]) UpdateRecord(world, helm, record);
  co_yield RunHelmHook(world, helm, record, kWipeJob, flags);
  bool ok = helm.ok;
  if (ok) {
    for (const Part part : kManifestParts) {
      if (!record.chart[part] || part == kKeptClaim) continue;
      co_yield Pause::kBrief;
      ok = DeleteObject(world, helm, part) && ok;
    }
  }
  if (ok) {
    co_yield RunHelmHook(world, helm, record, kNotifyJob, flags);
    if (flags.keep_history) {
      helm.ok = Write(world, helm, record, kUninstalled, "Uninstallation complete");
      if (helm.helm4) co_yield SupersedeDeployed(world, helm);
    } else {
      co_yield Purge(world, helm, history);
    }
  }
  helm.Finish(ok && helm.ok);
}

}  // namespace belay::simulation
