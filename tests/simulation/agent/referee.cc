#include "tests/simulation/agent/referee.h"

#include <algorithm>

#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

bool HasData(Chart chart) {
  return std::ranges::any_of(kStatefulParts, [&](Part part) { return chart[part]; });
}

bool Locks(HelmStatus status) { return IsPending(status) || status == HelmStatus::kUninstalling; }

Part PartOf(const v1::ObjectRef& ref) { return PartNamed({.name = ref.name()}); }

}  // namespace

const char* TextOf(Invariant invariant) {
  constexpr std::array kTexts = {"no data object goes without consent",
                                 "recovery never deletes",
                                 "a live writer is never unlocked",
                                 "every stuck state ends upgradable",
                                 "a teardown ends or names its blocker",
                                 "a refused uninstall changes nothing",
                                 "a yes covers only what was planned",
                                 "a verdict never waits for a slow read",
                                 "status tells the truth",
                                 "following a refusal's first advice loses no data",
                                 "each engine converges, or status names a command that makes it",
                                 "no marked volume is reclaimed before its time",
                                 "the trash empties in the end"};
  return kTexts.at(static_cast<std::size_t>(invariant));
}

void Referee::Fail(Invariant invariant, std::string detail) {
  if (violation_ || world_.over) return;
  // The other invariants take the guard to be in place, and the wall clock to be sound.
  if (world_.options.trash && invariant < Invariant::kTrashKeeps && invariant != Invariant::kVerdictInTime)
    return;
  world_.Say("VIOLATION: {}", detail);
  violation_ = {invariant, std::move(detail)};
}

// Requests.

Passage Referee::Arrived(const Client& client) {
  Requested(client);
  return {Now(), world_.cluster.NextId(), disturbances_};
}

void Referee::Requested(const Client& client) {
  CatchUp();
  if (client.role == Role::kRecovery) {
    operation_.delete_hook_failed = operation_.delete_hook_failed || HasDeleteHookFailed(false);
    return;
  }
  for (Client* helm : world_.Writers()) helm->refused = helm->refused && helm == &client;
  if (client.role != Role::kTeardown) {
    ++disturbances_;
    return;
  }
  if (operation_.plan != 0 && Origin() > operation_.plan && Origin() == operation_.submission.origin)
    Fail(Invariant::kYesCoversItsPlan, "a teardown began, though the release was made anew after its plan");
  operation_.plan = 0;
}

void Referee::Interfered() {
  ++disturbances_;
  for (Client* helm : world_.Writers()) helm->refused = false;
}

void Referee::VerdictMissed(const Client& client) {
  Fail(Invariant::kVerdictInTime, fmt::format("the API server gave up on a request of {}'s", client.name));
}

void Referee::JudgeRefused(const Client& client, const std::string& change) {
  if (client.refused) Fail(Invariant::kRefusalChangesNothing, fmt::format("{} {}", client.name, change));
}

void Referee::Created(const Client& client, Part part, const Passage& passage) {
  JudgeRefused(client, "created " + RefOf(part).name);
  Untrace(part);
  if (part != kWipeJob) return;
  const Chart listed = world_.cluster.Listed();
  for (const Part data : kStatefulParts) {
    const Object& object = world_.cluster.objects.at(data);
    if (listed[data] && object.exists() && !object.adopted && (data != kHookClaim || !world_.cluster.tracked))
      JudgeDataLoss(client, data, true, passage);
  }
}

void Referee::DeleteJudged(const Client& client, Part part, const Passage& passage) {
  const Object& object = world_.cluster.objects.at(part);
  if (!object.exists()) return;
  const std::optional<Seen> excuse = Excuse(client, part, false, passage);
  if (excuse == Seen::kDataPermitted || excuse == Seen::kDataHarmless || excuse == Seen::kDataCleanedUp ||
      excuse == Seen::kLostInstance)
    passed_[object.uid] = Now();
}

void Referee::Deleting(Client& client, Part part, const Passage& passage) {
  client.deleted = client.deleted || !IsHook(part);
  if (IsData(part) || world_.cluster.TakesClaims(part)) JudgeDataLoss(client, part, false, passage);
  if (client.role == Role::kLetGo)
    Fail(Invariant::kAdviceLosesNoData, "belay let-go deleted " + RefOf(part).name);
  if (world_.cluster.TakesClaims(part))
    std::ranges::for_each(kReplicaClaims, std::bind_front(&Referee::Untrace, this));
  Untrace(part);
  JudgeRefused(client, "deleted " + RefOf(part).name);
  if (client.role != Role::kRecovery) return;
  const Object& object = world_.cluster.objects.at(part);
  if (part != kWipeJob && part != kNotifyJob) {
    Fail(Invariant::kRecoveryNeverDeletes, "it deleted " + ToString(RefOf(part)));
  } else if (!object.ended()) {
    Fail(Invariant::kRecoveryNeverDeletes, "it deleted a hook that Helm 3 may take for a success");
  }
}

void Referee::RecordCreated(Client& client, const Secret& record, const Passage& passage) {
  const Object& hook = world_.cluster.objects[kHookClaim];
  if (record.chart[kHookClaim] && hook.exists()) {
    const std::optional<Seen> excuse = Excuse(client, kHookClaim, false, passage);
    if (excuse == Seen::kDataPermitted || excuse == Seen::kDataHarmless) recycled_ = hook.uid;
  }
  if (client.role == Role::kRecovery) world_.Count(Seen::kMendedHistory);
  if (IsPending(record.status)) client.writing = record.uid;
  if (world_.cluster.Last()->uid == record.uid) Reinstalled(record.uid);
  latest_install_ = LatestInstall();
  RecordsChanged();
}

void Referee::UninstallTried(Client& client, const Secret& record, const Passage& passage) {
  if (!record.corrupt) ++client.uninstall_writes;
  uninstall_tried_.insert(record.uid);
  NoteCleanUp();
  BeginRemoval(passage.arrived);
}

void Referee::DeleteHookRecycled() {
  if (const Secret* last = world_.cluster.Last()) uninstall_tried_.insert(last->uid);
}

void Referee::UninstallRefused(Client& client, const Secret& record, const Passage& passage) {
  const bool permitted = std::ranges::any_of(words_, [&](const Word& word) {
    return word.part == kPartCount && (word.begun || passage.arrived < word.expires);
  });
  // The engine's word can be read for a later request, though it could not for this one.
  const bool unwanted = !world_.engine.wanted && Clock::now() < troubled_until_ && !HasData(record.chart);
  if (client.is_belay() || permitted || unwanted || cleaning_up_.install == record.install ||
      record.install != world_.cluster.install)
    return;
  // Only the first write of an attempt: by a later one, something has been let through.
  client.refused = client.refused || (client.writing == 0 && client.uninstall_writes == 1 &&
                                      !client.deleted && passage.disturbances == disturbances_);
}

void Referee::RecordUpdating(Client& client, const Secret& before, const Secret& after,
                             const Passage& passage) {
  // An upgrade under way is about to make the same write.
  const Secret* last = world_.cluster.Last();
  const bool upgrading =
      after.status == HelmStatus::kSuperseded && last != nullptr && IsPending(last->status);
  // Only the webhook guards the records of a release with no data.
  if (!upgrading && (passage.reviewed || HasData(after.chart)))
    JudgeRefused(client, fmt::format("wrote record {}", after.revision));
  if (client.role == Role::kRecovery) JudgeRepair(before, after);
  if (!client.is_belay() && Locks(after.status)) client.writing = after.uid;

  // The attempt that makes a record `uninstalling` says nothing about its own end.
  if (before.status != after.status && after.status == HelmStatus::kUninstalling) {
    uninstall_tried_.erase(after.uid);
    const bool permitted = !words_.empty() && words_.back().begun;
    if (passage.reviewed && !client.is_belay() && (permitted || !world_.engine.wanted))
      world_.Count(permitted ? Seen::kRemovalByPermit : Seen::kRemovalByEngine);
  }
  if (after.status == HelmStatus::kFailed &&
      (!deployed_.contains(after.uid) || IsPending(before.status) || !client.is_belay())) {
    failures_.push_back(
        {after.uid, client.writing == 0 ? after.uid : client.writing, after.chart, after.created, Now()});
  }
  for (Failure& failure : failures_)
    failure.overtaken |= failure.uid == after.uid && after.status == HelmStatus::kDeployed;
  if (IsUninstall(before.status) && !IsUninstall(after.status) && client.is_belay()) Reinstalled(after.uid);
  if (after.status == HelmStatus::kDeployed) {
    deployed_.insert(after.uid);
    deployed_installs_.insert(after.install);
  }
}

void Referee::RecordMissed(const Client& client, const Secret& record) {
  if (record.status == HelmStatus::kFailed && client.writing != 0)
    failures_.push_back({client.writing, client.writing, record.chart, record.created, Now()});
}

void Referee::RecordDeleting(const Client& client) {
  JudgeRefused(client, "deleted a record");
  if (client.role == Role::kLetGo) last_removal_ = world_.cluster.last_id;
  if (client.role == Role::kRecovery) Fail(Invariant::kRecoveryNeverDeletes, "it deleted a record");
}

// Writers.

void Referee::EngineChanged() {
  if (!world_.engine.working()) {
    engine_working_since_ = 0;
  } else if (engine_working_since_ == 0) {
    engine_working_since_ = world_.cluster.NextId();
  }
}

bool Referee::HasDeleteHookFailed(bool by_belay_too) const {
  const Cluster& cluster = world_.cluster;
  return cluster.Last() != nullptr && std::ranges::any_of(std::array{kWipeJob, kNotifyJob}, [&](Part hook) {
           const Object& job = cluster.objects.at(hook);
           return job.job == JobState::kFailed && (by_belay_too || !job.expired) &&
                  !std::string_view(cluster.Last()->phases.at(hook - kHookClaim)).empty();
         });
}

// The engine made the record's last write, and has since restarted or reported a failure.
bool Referee::HasEngineMovedOn(const Secret& record) const {
  const Engine& engine = world_.engine;
  const bool wrote = engine.is_fleet() ? record.fleets && IsPending(record.status)
                                       : std::string_view(record.manager) == "manager";
  return wrote &&
         record.modified < std::max(engine.failed, engine.is_fleet() ? engine.leading_since : Time());
}

// All through the operation, so that whenever it looked it could see that.
bool Referee::ShowedLife(const Client& helm, const Secret& record) const {
  const Submission& submitted = operation_.submission;
  const Object& migration = world_.cluster.objects[kMigrateJob];
  const bool engine_shows = helm.role == Role::kEngine && engine_working_since_ != 0 &&
                            engine_working_since_ < submitted.id && troubled_until_ < submitted.time &&
                            (record.fleets || !world_.engine.is_fleet());
  return helm.local || engine_shows ||
         (migration.job == JobState::kRunning && helm.awaited_job == migration.uid &&
          migration.started < submitted.id && record.chart[kMigrateJob]);
}

void Referee::JudgeRepair(const Secret& before, const Secret& after) {
  if (!before.corrupt && before.aside != after.aside) return world_.Count(Seen::kSetAside);
  if (!before.corrupt && before.status == HelmStatus::kFailed &&
      after.description.starts_with("Marked by belay"))
    return world_.Count(Seen::kMarkedForRetry);
  world_.Count(before.corrupt               ? Seen::kMendedCorrupt
               : IsPending(before.status)   ? Seen::kMendedPending
               : IsUninstall(before.status) ? Seen::kMendedUninstalling
                                            : Seen::kMendedSeveralDeployed);
  if (operation_.automatic) world_.Count(Seen::kMendedUnasked);
  if (Locks(before.status) && !before.corrupt) JudgeUnlock(before);
  if (IsUninstall(after.status)) Fail(Invariant::kRecoveryNeverDeletes, "it began an uninstall");
}

// docs/recovery.md: a writer that leaves no trace counts as gone once a person asks for recovery, someone
// tries to uninstall its revision, its delete hook has failed, or the engine that wrote last has moved on.
void Referee::JudgeUnlock(const Secret& record) {
  const bool moved_on = HasEngineMovedOn(record);
  if (moved_on && operation_.automatic) world_.Count(Seen::kMendedAfterEngine);
  for (const Client* helm : world_.Writers()) {
    if (helm->writing != record.uid) continue;
    const bool hook_failed = operation_.delete_hook_failed ||
                             (helm->awaited_job != 0 && helm->awaited_job == world_.last_failed_job);
    const bool showed_life = ShowedLife(*helm, record);
    const bool suggested = !operation_.automatic || uninstall_tried_.contains(record.uid) || hook_failed ||
                           (moved_on && helm->role != Role::kEngine);
    if (showed_life || !suggested) {
      Fail(Invariant::kLiveWriterStaysLocked,
           fmt::format("{} is still writing revision {}, {}", helm->name, record.revision,
                       showed_life ? "and showed it" : "and nothing suggested otherwise"));
    }
    world_.Count(Seen::kUnseenWriterUnlocked);
  }
}

// Operations.

void Referee::OperationQueued(const std::string& id) {
  submissions_[id] = {world_.cluster.NextId(), Clock::now(), Origin(), disturbances_};
}

void Referee::OperationStarted(const v1::Operation& operation, const v1::PlanRequest& request,
                               bool automatic) {
  const Cluster& cluster = world_.cluster;
  const Secret* last = cluster.Last();
  const bool resumed = !started_.insert(operation.id()).second;
  operation_ = {.submission = submissions_.at(operation.id()),
                .automatic = automatic,
                .tears_down = request.has_teardown() && !operation.plan().steps().empty(),
                .delete_hook_failed = HasDeleteHookFailed(true),
                .chart = cluster.tracked && seen_install_ != cluster.install ? Chart() : cluster.Listed(),
                .had_operator = cluster.OperatorRuns(),
                .covers_all = !automatic && last != nullptr && !IsUninstall(last->status)};
  world_.Say("belay {} {}{}", resumed ? "resumes" : "begins to", operation.plan().summary(),
             automatic ? ", unasked" : "");
  const auto writes = [&](const Client* helm) { return last != nullptr && helm->writing == last->uid; };
  if (request.has_recover() && operation.plan().has_refusal() &&
      std::ranges::any_of(world_.Writers(), writes))
    world_.Count(Seen::kWriterSpared);
  if (request.has_let_go()) last_removal_ = cluster.last_id;
  if (!operation_.tears_down) return;

  if (resumed) world_.Count(Seen::kTeardownResumed);
  for (Client* helm : world_.Writers()) helm->refused = false;
  if (automatic) {
    world_.Count(cluster.tracked ? Seen::kTeardownTracked : Seen::kTeardownUnattended);
    return BeginRemoval();
  }
  Word& yes = plans_.at(std::stoul(request.teardown().reason()));
  yes.given = std::min(yes.given, Now());
  operation_.plan = words_.emplace_back(yes).id;
  last_removal_ = cluster.last_id;
}

void Referee::OperationEnded(const v1::Operation& operation) {
  const v1::Reason reason = operation.failure().reason();
  world_.Say("belay: {}", operation.has_failure() ? operation.failure().message() : operation.result());
  operation_.plan = 0;
  if (!std::exchange(operation_.tears_down, false)) return;
  const bool disturbed = disturbances_ != operation_.submission.disturbances ||
                         troubled_until_ > operation_.submission.time ||
                         world_.fault_ends.back() > operation_.submission.time;
  ++disturbances_;
  const v1::TeardownReport& report = operation.teardown();
  if (reason == v1::REASON_HOOK_FAILED || reason == v1::REASON_HOOK_UNRUNNABLE)
    return world_.Count(Seen::kTeardownBlockedByHook);
  for (const v1::TeardownReport::Remaining& blocked : report.blocked()) {
    world_.Count(operation.has_failure() ? Seen::kTeardownBlockedByObject : Seen::kTeardownAbandoned);
    if (!disturbed) JudgeBlocker(PartOf(blocked.object()));
  }
  if (operation.has_failure() || !report.blocked().empty()) return;
  world_.Count(Seen::kTeardownDone);
  if (!disturbed) JudgeCompleteness(report);
}

// A blocker must be real, and not of the teardown's own making.
void Referee::JudgeBlocker(Part blocker) {
  const Cluster& cluster = world_.cluster;
  const std::string name = ToString(RefOf(blocker));
  if (blocker == kOrder && operation_.had_operator && !cluster.objects[kOperator].exists()) {
    Fail(Invariant::kTeardownEnds, "it deleted the operator that " + name + " needed");
  } else if (blocker != kOrder && operation_.covers_all) {
    Fail(Invariant::kTeardownEnds, "belay itself refused to delete " + name);
  }
}

void Referee::JudgeCompleteness(const v1::TeardownReport& report) {
  const Cluster& cluster = world_.cluster;
  if (!cluster.records.empty()) Fail(Invariant::kTeardownEnds, "it is done, and Helm's records remain");
  const auto holds_kept_data = [&](Part part) {
    return cluster.objects.at(part).kept != 0 ||
           (part == cluster.bound_claim && cluster.objects[kVolume].kept != 0);
  };
  const bool takes_kept_claim =
      cluster.deletes_claims && std::ranges::any_of(kReplicaClaims, holds_kept_data);
  for (const Part part : kManifestParts) {
    const Object& object = cluster.objects.at(part);
    const bool may_stay =
        (holds_kept_data(part) || object.adopted || part == kCrd ||
         (part == kStatefulSet && takes_kept_claim)) &&
        std::ranges::any_of(report.kept(), [&](const auto& kept) { return PartOf(kept.object()) == part; });
    if (operation_.chart[part] && object.exists() && !may_stay)
      Fail(Invariant::kTeardownEnds, "it is done, and " + ToString(RefOf(part)) + " remains");
  }
}

}  // namespace belay::simulation
