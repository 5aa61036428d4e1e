// Follows agent/operations: recover.cc, evidence.cc, and the mender, steward and usher of runner/.
#include <algorithm>
#include <variant>

#include "agent/core/chores.h"
#include "agent/core/diagnose.h"
#include "agent/core/engine.h"
#include "agent/core/tracked.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

// Serves every API that the charts name.
Catalog FullCatalog() {
  Catalog catalog;
  for (const Part part : kManifestParts) {
    const ObjectRef& ref = RefOf(part);
    catalog.resources[ref.group_kind()] = {
        .group = ref.group, .version = "v1", .kind = ref.kind, .versions = {"v1"}};
  }
  return catalog;
}

// The record with this number, if nobody has written it since `planned` was read.
const Secret* Unchanged(const Cluster& cluster, const Release& planned, int number) {
  const Secret* secret = cluster.Find(number);
  const bool same =
      secret != nullptr && std::ranges::any_of(planned.revisions, [&](const Revision& revision) {
        return revision.record.resource_version == std::to_string(secret->version);
      });
  return same ? secret : nullptr;
}

Object* SameJob(Cluster& cluster, const HookRun& run) {
  Object& job = cluster.objects.at(PartNamed(run.object.ref));
  return std::to_string(job.uid) == run.object.uid ? &job : nullptr;
}

}  // namespace

void Agent::Begin(Role role, Steps steps) {
  operation_.role = role;
  operation_.steps = std::move(steps);
}

void Agent::Attend() {
  if (operation_.steps.alive()) return;
  if (release_->tracking) return AttendTracked();
  const ReleaseSnapshot snapshot = Remembered();
  if (core::MayRepairUnasked(snapshot)) return Begin(Role::kRecovery, Recover(false, false));
  if (core::ChooseChore(snapshot) != core::Chore::kTearDown || !attempts_.Idle(snapshot.now)) return;
  Refresh();
  if (core::ChooseChore(WithFreshIntent()) != core::Chore::kTearDown) return;
  release_->binding->uninstall_tried = false;
  world_.Count(Seen::kTeardownUnattended);
  RequestTeardown({.automatic = true});
}

void Agent::AttendTracked() {
  const core::RemovalStep step = core::NextRemovalStep(Remembered());
  if (step == core::RemovalStep::kTearDown) {
    world_.Count(Seen::kTeardownTracked);
    RequestTeardown({.automatic = true});
  } else if (step == core::RemovalStep::kBegin) {
    RefreshTracked();
    const ReleaseSnapshot snapshot = WithFreshIntent();
    if (core::NextRemovalStep(snapshot) != core::RemovalStep::kBegin) return;
    const core::Consent consent = *core::LeavingConsent(snapshot);
    BeginRemoval({.authority = consent.authority,
                  .covers_data = consent.by_person && snapshot.desired.intent == Intent::kUnwanted});
    Settle();
  }
}

void Agent::RequestRecovery(bool writer_gone) {
  world_.Say("belay recover{}", writer_gone ? " --writer-gone" : "");
  Begin(Role::kRecovery, Recover(true, writer_gone));
}

void Agent::RequestTeardown(TeardownRequest request) {
  Refresh();
  RefreshTracked();
  if (!release_->IsKnown() || core::EngineObjection(WithFreshIntent(), core::Command::kDelete).refuses)
    return;
  world_.Say("belay delete{}{}{}{}", request.automatic ? ", unasked" : "", request.crds ? " --crds" : "",
             request.skip_unrunnable_hooks ? " --skip-unrunnable-hooks" : "",
             request.abandon_blocked ? " --abandon-blocked" : "");
  checkpoint_ = {.request = request};
  world_.referee.TeardownRequested(request);
  Begin(Role::kTeardown, TearDown());
  operation_.steps.Step();
}

core::Evidence Agent::GatherEvidence(bool writer_gone) const {
  const Cluster& cluster = world_.cluster;
  const Revision* newest = release_->Newest();
  const HelmStatus status = newest == nullptr ? HelmStatus::kUnknown : newest->record.status;
  core::Evidence evidence;
  if (IsPending(status) || status == HelmStatus::kUninstalling) {
    for (const Hook& hook : newest->record.contents.hooks) {
      const Part part = PartNamed(hook.object.ref);
      if (cluster.objects.at(part).exists()) evidence.hooks.push_back(cluster.ReadJob(part));
    }
    for (const Client* helm : world_.Writers()) {
      if (!writer_gone && helm->local && helm->steps.alive())
        evidence.signs_of_life.emplace_back("helm is running");
    }
  }
  if (status == HelmStatus::kUninstalling) {
    evidence.missing = cluster.Missing(newest->record.contents);
  } else if (const auto restorable = core::Restorable(*release_); !restorable.empty()) {
    const Revision* good = release_->LastGood();
    evidence.missing = cluster.Missing((good == nullptr ? restorable.back() : good)->record.contents);
    evidence.sightings_live =
        !release_->sightings.empty() && std::ranges::all_of(release_->sightings, [&](const Sighting& seen) {
          return std::to_string(cluster.objects.at(PartNamed(seen.ref)).uid) == seen.uid;
        });
  }
  return evidence;
}

Steps Agent::Recover(bool requested, bool writer_gone) {
  static const Catalog kCatalog = FullCatalog();
  Refresh();
  if (!release_->IsKnown()) co_return;
  ReleaseSnapshot snapshot = WithFreshIntent();
  if (writer_gone) snapshot.desired.working = false;
  core::Evidence evidence = GatherEvidence(writer_gone);
  evidence.requested = requested;
  const RecoveryPlan plan = core::PlanRecovery(snapshot, evidence, kCatalog);
  world_.Say("recovery finds it {}{}{}", ToString(core::Diagnose(snapshot).state),
             plan.blocked.empty() ? "" : ", and is blocked: ", plan.blocked);
  world_.referee.RecoveryPlanned(requested, !plan.blocked.empty());
  if (plan.steps.empty()) co_return;

  const Release planned = *release_;
  for (const RecoveryStep& step : plan.steps) {
    co_yield Pause::kBrief;
    world_.Say("recovery: {}, because {}", step.what, step.why);
    if (!std::visit([&](const auto& action) { return Repair(action, planned); }, step.action)) co_return;
    if (!requested) world_.Count(Seen::kMendedUnasked);
  }
  Refresh();
  if (plan.blocked.empty()) release_->removal.reset();
}

bool Agent::Repair(const repair::SuspendHook& step, const Release&) {
  Object* job = SameJob(world_.cluster, step.job);
  if (job == nullptr) return false;
  job->suspended = true;
  if (job->job == JobState::kRunning) job->job = JobState::kUnscheduled;
  world_.Count(Seen::kHookSuspended);
  return true;
}

bool Agent::Repair(const repair::RetireHook& step, const Release&) {
  Object* job = SameJob(world_.cluster, step.job);
  if (job == nullptr) return step.job.failed || step.job.succeeded;
  if (job->job != JobState::kSucceeded) {
    job->job = JobState::kFailed;
    world_.last_failed_job = job->uid;
  }
  world_.Count(Seen::kHookRetired);
  return DeleteObject(world_, operation_, PartNamed(step.job.object.ref));
}

bool Agent::Repair(const repair::SetStatus& step, const Release& planned) {
  const Secret* secret = Unchanged(world_.cluster, planned, step.revision);
  if (secret == nullptr) return false;
  Secret changed = *secret;
  changed.status = step.to;
  if (step.to != HelmStatus::kSuperseded) changed.description = "Recovered";
  world_.Count(IsPending(step.from)     ? Seen::kMendedPending
               : IsUninstall(step.from) ? Seen::kMendedUninstalling
                                        : Seen::kMendedSeveralDeployed);
  return UpdateRecord(world_, operation_, changed);
}

bool Agent::Repair(const repair::RestoreRecord& step, const Release& planned) {
  Secret copy = bodies_.at(std::stoul(step.body_id));
  copy.status = step.status;
  const Secret* present = Unchanged(world_.cluster, planned, step.revision);
  const bool corrupt = present != nullptr && present->corrupt;
  world_.Count(corrupt ? Seen::kMendedCorrupt : Seen::kMendedHistory);
  return corrupt ? UpdateRecord(world_, operation_, copy) : CreateRecord(world_, operation_, copy);
}

bool Agent::Repair(const repair::ReplaceApis&, const Release&) {
  world_.referee.Fail(Invariant::kRecoveryNeverDeletes, "it rewrote a manifest whose APIs are all served");
  return false;
}

}  // namespace belay::simulation
