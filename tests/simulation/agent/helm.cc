#include "tests/simulation/agent/helm.h"

#include "agent/base/status.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/people.h"

namespace belay::simulation {
namespace {

using enum HelmStatus;

constexpr Milliseconds kLookEvery{250};

// Helm ignores the failure of most such writes.
bool Write(World& world, Client& helm, Secret& record, HelmStatus status, std::string description) {
  record.status = status;
  record.description = std::move(description);
  return UpdateRecord(world, helm, record).ok();
}

// Helm takes any 404 to mean that the object has gone already.
bool HelmDelete(World& world, Client& helm, Part part) {
  return IgnoreNotFound(DeleteObject(world, helm, part)).ok();
}

bool IsFleet(const World& world, const Client& helm) {
  return helm.role == Role::kEngine && world.engine.is_fleet();
}

bool RunHelmHook(World& world, Client& helm, Secret& record, Part hook, HelmFlags flags) {
  if (flags.no_hooks || !record.chart[hook]) return true;
  if (!HelmDelete(world, helm, hook)) return false;  // before-hook-creation
  world.Step(helm);
  record.PhaseOf(hook) = "Running";
  UpdateRecord(world, helm, record).IgnoreError();
  world.Step(helm);

  const Object& job = world.cluster.objects.at(hook);
  bool ok = CreateObject(world, helm, hook).ok();
  if (ok && IsHookJob(hook)) {
    const int uid = helm.awaited_job = job.uid;
    const Clock::time_point deadline = Clock::now() + Seconds(world.options.scripted ? 300 : 6);
    while (Clock::now() < deadline && job.uid == uid && !job.ended()) world.Wait(helm, kLookEvery);
    // Helm 3 takes the deletion of a Job for its success, unless it has seen it fail.
    ok = job.uid != uid ? !helm.helm4 && world.last_failed_job != uid : job.job == JobState::kSucceeded;
    helm.awaited_job = 0;
  }
  record.PhaseOf(hook) = ok ? "Succeeded" : "Failed";
  return ok;
}

// Applies `next`, prunes what only `base` has, and waits for the workloads.
bool Converge(World& world, Client& helm, Chart base, Chart next) {
  for (const Part part : kManifestParts) {
    // Helm writes its marks on all that it applies.
    if (next[part] && world.cluster.objects.at(part).adopted) SetAdopted(world, part, false);
    if (!next[part] || world.cluster.objects.at(part).exists()) continue;
    CreateObject(world, helm, part).IgnoreError();
    world.Step(helm);
  }
  for (const Part part : kManifestParts) {
    // A prune goes by the live annotation, and an uninstall by the manifest's.
    if (!base[part] || next[part] || world.cluster.objects.at(part).kept != 0) continue;
    // Helm 3 leaves behind what it may not prune.
    if (!HelmDelete(world, helm, part) && helm.helm4) return false;
    world.Step(helm);
  }
  for (;; world.Wait(helm, Seconds(1))) {
    if (const Outcome outcome = world.Draw(world.workloads); outcome != Outcome::kHang)
      return outcome == Outcome::kSucceed;
  }
}

// Helm checks the marks only of what is new to the manifest.
bool MeetsForeignObject(const Cluster& cluster, Chart base, Chart next) {
  return std::ranges::any_of(kManifestParts, [&](Part part) {
    return next[part] && !base[part] && cluster.objects.at(part).adopted;
  });
}

// Prunes the history, sparing the deployed revision, and then stores `record`.
bool StoreRevision(World& world, Client& helm, Secret& record, HelmFlags flags) {
  const Cluster& cluster = world.cluster;
  world.Step(helm);
  record.deployed_at = Now();
  std::vector<int> prunable;
  int excess = 1 - flags.max_history;
  for (const auto& [revision, secret] : cluster.records) {
    if (secret.corrupt || secret.aside) continue;
    ++excess;
    if (&secret != cluster.Deployed()) prunable.push_back(revision);
  }
  for (int i = 0; i < excess && i < std::ssize(prunable); ++i) {
    if (!DeleteRecord(world, helm, prunable[i]).ok()) return false;
    world.Step(helm);
  }
  if (!CreateRecord(world, helm, record).ok()) return false;
  world.Step(helm);
  return true;
}

void SupersedeDeployed(World& world, Client& helm) {
  const std::map<int, Secret> records = world.cluster.records;
  for (auto entry : records) {
    Secret& old = entry.second;
    if (old.corrupt || old.aside || old.status != kDeployed) continue;
    Write(world, helm, old, kSuperseded, old.description);
    world.Step(helm);
  }
}

void CleanUpOnFail(World& world, Client& helm, int record_uid) {
  for (const Part part : kManifestParts) {
    if (world.cluster.objects.at(part).made_by != record_uid) continue;
    DeleteObject(world, helm, part).IgnoreError();
    world.Step(helm);
  }
}

bool Purge(World& world, Client& helm, const std::vector<int>& history) {
  for (const int revision : history) {
    if (!DeleteRecord(world, helm, revision).ok()) return false;
    world.Step(helm);
  }
  return true;
}

}  // namespace

bool HelmInstall(World& world, Client& helm, Chart chart, HelmFlags flags) {
  helm.Finish(false);
  if (MeetsForeignObject(world.cluster, Chart(), chart)) return false;
  Secret record{.revision = 1,
                .status = kPendingInstall,
                .description = "Initial install underway",
                .chart = chart,
                .fleets = IsFleet(world, helm),
                .install = world.cluster.NextId(),
                .first_deployed = Now()};
  if (const Secret* last = world.cluster.LastFound()) {
    if (last->status != kUninstalled && last->status != kFailed) return false;
    Secret replaced = *last;
    record.revision = replaced.revision + 1;
    if (replaced.status == kUninstalled)
      Write(world, helm, replaced, kSuperseded, "superseded by new release");
  }
  if (!StoreRevision(world, helm, record, flags)) return false;
  const bool ok =
      RunHelmHook(world, helm, record, kHookClaim, flags) && Converge(world, helm, Chart(), chart);
  if (ok) {
    Write(world, helm, record, kDeployed, "Install complete");
  } else if (flags.atomic) {
    HelmUninstall(world, helm, flags);
  } else {
    Write(world, helm, record, kFailed, R"(Release "shop" failed)");
  }
  return helm.Finish(ok);
}

bool HelmUpgrade(World& world, Client& helm, Chart chart, HelmFlags flags) {
  helm.Finish(false);
  const Secret* last = world.cluster.LastFound();
  if (last == nullptr || IsPending(last->status)) return false;
  const Secret* deployed = world.cluster.Deployed();
  if (deployed != nullptr && deployed->aside) deployed = nullptr;
  if (deployed == nullptr && last->status != kFailed && last->status != kSuperseded) return false;
  Secret base = deployed == nullptr ? *last : *deployed;
  Secret record{.revision = last->revision + 1,
                .status = kPendingUpgrade,
                .description = "Preparing upgrade",
                .chart = chart,
                .fleets = IsFleet(world, helm),
                .install = base.install,
                .first_deployed = base.first_deployed};

  if (MeetsForeignObject(world.cluster, base.chart, chart) || !StoreRevision(world, helm, record, flags))
    return false;
  if (RunHelmHook(world, helm, record, kHookClaim, flags) &&
      RunHelmHook(world, helm, record, kMigrateJob, flags) && Converge(world, helm, base.chart, chart)) {
    Write(world, helm, base, kSuperseded, base.description);
    world.Step(helm);
    return helm.Finish(Write(world, helm, record, kDeployed, "Upgrade complete"));
  }
  Write(world, helm, record, kFailed, R"(Upgrade "shop" failed)");
  helm.Finish(false);
  world.Step(helm);
  if (flags.cleanup_on_fail) CleanUpOnFail(world, helm, record.uid);
  if (flags.atomic && base.status == kDeployed) HelmRollback(world, helm, base.revision, flags);
  return helm.Finish(false);
}

bool HelmDeploy(World& world, Client& helm, Chart chart, HelmFlags flags) {
  const Secret* last = world.cluster.LastFound();
  const bool installs = last == nullptr || last->status == kUninstalled;
  return (installs ? HelmInstall : HelmUpgrade)(world, helm, chart, flags);
}

bool HelmRollback(World& world, Client& helm, int target, HelmFlags flags) {
  helm.Finish(false);
  const Secret* wanted = world.cluster.Find(target);
  if (wanted == nullptr || wanted->corrupt || world.cluster.LastFound() == nullptr) return false;
  const Secret current = *world.cluster.LastFound();
  Secret record{.revision = current.revision + 1,
                .status = kPendingRollback,
                .description = "Rollback to N",
                .chart = wanted->chart,
                .fleets = wanted->fleets,
                .install = current.install,
                .first_deployed = current.first_deployed};

  if (!StoreRevision(world, helm, record, flags)) return false;
  const bool ok = Converge(world, helm, current.chart, record.chart);
  if (ok) SupersedeDeployed(world, helm);
  Write(world, helm, record, ok ? kDeployed : kFailed, ok ? record.description : R"(Rollback "shop" failed)");
  return helm.Finish(ok);
}

bool HelmUninstall(World& world, Client& helm, HelmFlags flags) {
  helm.Finish(false);
  if (world.cluster.LastFound() == nullptr) return false;
  Secret record = *world.cluster.LastFound();
  std::vector<int> history;
  for (const auto& [revision, secret] : world.cluster.records) {
    if (!secret.corrupt && !secret.aside) history.push_back(revision);
  }
  world.Step(helm);
  if (record.status == kUninstalled) return !flags.keep_history && Purge(world, helm, history);

  record.status = kUninstalling;
  record.description = "Deletion in progress";
  // With a pre-delete hook, the first write of the status is the hook's.
  if (flags.no_hooks || !record.chart[kWipeJob]) UpdateRecord(world, helm, record).IgnoreError();
  if (!RunHelmHook(world, helm, record, kWipeJob, flags)) return helm.Finish(false);
  bool ok = true;
  for (const Part part : kManifestParts) {
    if (!record.chart[part] || part == kKeptClaim) continue;
    world.Step(helm);
    ok = HelmDelete(world, helm, part) && ok;
  }
  if (!ok) return helm.Finish(false);
  RunHelmHook(world, helm, record, kNotifyJob, flags);
  if (!flags.keep_history) return helm.Finish(Purge(world, helm, history));
  ok = Write(world, helm, record, kUninstalled, "Uninstallation complete");
  if (helm.helm4) SupersedeDeployed(world, helm);
  return helm.Finish(ok);
}

}  // namespace belay::simulation
