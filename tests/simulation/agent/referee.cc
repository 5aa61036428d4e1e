#include "tests/simulation/agent/referee.h"

#include <algorithm>
#include <chrono>

#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

Chart ListedNow(const Cluster& cluster) {
  if (cluster.tracked) return cluster.application.chart;
  return cluster.Last() == nullptr ? Chart() : cluster.Last()->chart;
}

}  // namespace

const char* TextOf(Invariant invariant) {
  constexpr std::array kTexts = {
      "no data object goes without consent",  "recovery never deletes",
      "a live writer is never unlocked",      "every stuck state ends upgradable",
      "a teardown ends or names its blocker", "a refused uninstall changes nothing"};
  return kTexts.at(static_cast<std::size_t>(invariant));
}

void Referee::Fail(Invariant invariant, std::string detail) {
  if (violation_) return;
  world_.Say("VIOLATION: {}", detail);
  violation_ = {invariant, std::move(detail)};
}

// Consent.

int Referee::LatestInstall() const { return std::max(latest_install_, world_.cluster.install); }

void Referee::Permitted(Part part, Time expires) {
  words_.push_back(
      {.part = part, .install = LatestInstall(), .given = world_.cluster.now, .expires = expires});
  if (world_.cluster.application.deleting) BeginRemoval();
  RecordsChanged();
  Interfered();
}

// The admission policy has no clock, so with the agent down a permit lasts.
bool Referee::Counts(const Word& word) const {
  return word.begun || (world_.agent.up() ? world_.cluster.now : policy_written_) < word.expires;
}

bool Referee::Consented(Part part) const {
  const Object& object = world_.cluster.objects.at(part);
  return object.allow_delete || std::ranges::any_of(words_, [&](const Word& word) {
           const bool whole = word.part == kPartCount;
           const bool existed = object.created <= word.given;
           const bool same_install =
               object.install <= word.install || (!word.begun && world_.cluster.install <= word.install);
           return Counts(word) && (whole ? existed || same_install : existed && word.part == part);
         });
}

void Referee::BeginRemoval() {
  const Cluster& cluster = world_.cluster;
  // An install whose records came and went unseen is none to the agent.
  const int install = cluster.tracked || cluster.Last() != nullptr ? cluster.install
                                                                   : std::min(cluster.install, seen_install_);
  const bool permitted = std::ranges::any_of(words_, [&](const Word& word) {
    return word.part == kPartCount && word.install >= install && Counts(word) && word.overtaken_by == 0;
  });
  if (permitted) words_.push_back({.install = cluster.install, .given = cluster.now, .begun = true});
}

void Referee::Reinstalled(int record_uid) {
  for (Word& word : words_) word.overtaken_by = word.begun ? record_uid : 0;
}

// A permit also covers an uninstall that had begun without one, and a loss of all records looks like one.
void Referee::RecordsChanged() {
  const Secret* last = world_.cluster.Last();
  if (!world_.cluster.tracked && (last == nullptr || IsUninstall(last->status))) BeginRemoval();
}

void Referee::AgentCaughtUp() {
  const Cluster& cluster = world_.cluster;
  if (cluster.tracked && !world_.engine.readable) return;
  // A record that came and went unseen tells the agent nothing.
  for (const auto& [revision, secret] : cluster.records) {
    const int uid = secret.corrupt ? -1 : secret.uid;
    std::erase_if(words_, [&](const Word& word) { return word.overtaken_by == uid; });
  }
  if (cluster.tracked) std::erase_if(words_, [](const Word& word) { return word.overtaken_by != 0; });
  std::erase_if(failures_, [](const Failure& failure) { return failure.overtaken; });
  RecordsChanged();
  seen_listed_ = ListedNow(cluster);
  seen_install_ = cluster.install;
}

void Referee::PolicyWritten() {
  policy_written_ = world_.cluster.now;
  if (!ListedNow(world_.cluster)[kWipeJob]) seen_listed_.reset(kWipeJob);
}

void Referee::JournalLost() {
  seen_listed_.reset();
  teardown_.disturbed = true;
}

// The drops that docs/concepts.md lets pass.
bool Referee::IsHarmlessDrop(Part part) const {
  const Cluster& cluster = world_.cluster;
  const Object& object = cluster.objects.at(part);
  if (part == kCrd && !cluster.objects[kOrder].exists()) return true;
  return cluster.now - object.created < std::chrono::hours(1) &&
         std::ranges::any_of(
             failures_,
             [&](const Failure& failure) {
               const bool during = failure.chart[part] && failure.began <= object.created &&
                                   (object.created <= failure.ended || !deployed_.contains(object.made_by));
               return during || object.made_by == failure.uid || object.made_by == failure.writer;
             });
}

void Referee::JudgeDataLoss(const Client& client, Part part, bool by_hook) {
  const Cluster& cluster = world_.cluster;
  if (Consented(part)) return world_.Count(by_hook ? Seen::kWipePermitted : Seen::kDataPermitted);
  if (IsHarmlessDrop(part)) return world_.Count(Seen::kDataHarmless);
  // The admission policy knows hooks, and Argo CD's objects, only once the agent has seen them listed.
  const bool unseen =
      !seen_listed_[part] || seen_install_ != cluster.install || (by_hook && !seen_listed_[kWipeJob]);
  if (unseen && (cluster.tracked || (by_hook && !world_.agent.up())))
    return world_.Count(Seen::kDataPastLimit);
  // Helm's record went or was damaged after Helm had read it, so nothing says whose hook this is.
  if (by_hook && !cluster.tracked && !client.is_belay() && client.uninstall_writes == 0 &&
      (unseen || !ListedNow(cluster)[kWipeJob]))
    return world_.Count(Seen::kDataPastLimit);
  Fail(Invariant::kDataNeedsConsent,
       fmt::format("{} {} {}", client.name, by_hook ? "started the hook that erases" : "deleted",
                   ToString(RefOf(part))));
}

// Requests.

void Referee::Requested(const Client& client) {
  if (client.role == Role::kRecovery) return;
  teardown_.disturbed = teardown_.disturbed || client.role != Role::kTeardown;
  for (Client* helm : world_.Writers()) helm->refused = helm->refused && helm == &client;
}

void Referee::Interfered() {
  teardown_.disturbed = true;
  for (Client* helm : world_.Writers()) helm->refused = false;
}

void Referee::Created(const Client& client, Part part) {
  if (client.refused) Fail(Invariant::kRefusalChangesNothing, "it created " + ToString(RefOf(part)));
  if (part != kWipeJob) return;
  const Chart listed = ListedNow(world_.cluster);
  for (const Part data : kDataParts) {
    if (listed[data] && world_.cluster.objects.at(data).exists()) JudgeDataLoss(client, data, true);
  }
}

void Referee::Deleting(const Client& client, Part part) {
  if (IsData(part)) JudgeDataLoss(client, part, false);
  if (client.refused) Fail(Invariant::kRefusalChangesNothing, "it deleted " + ToString(RefOf(part)));
  if (client.role != Role::kRecovery) return;
  const Object& object = world_.cluster.objects.at(part);
  if (part != kWipeJob && part != kNotifyJob) {
    Fail(Invariant::kRecoveryNeverDeletes, "it deleted " + ToString(RefOf(part)));
  } else if (!object.ended()) {
    Fail(Invariant::kRecoveryNeverDeletes, "it deleted a hook that Helm 3 may take for a success");
  }
}

void Referee::RecordCreated(Client& client, const Secret& record) {
  if (IsPending(record.status)) client.writing = record.uid;
  if (world_.cluster.Last()->uid == record.uid) Reinstalled(record.uid);
  latest_install_ = LatestInstall();
}

void Referee::UninstallTried(Client& client, const Secret& record) {
  if (!record.corrupt) ++client.uninstall_writes;
  uninstall_tried_.insert(record.uid);
  BeginRemoval();
}

void Referee::DeleteHookRecycled() {
  if (const Secret* last = world_.cluster.Last()) uninstall_tried_.insert(last->uid);
}

void Referee::UninstallRefused(Client& client, const Secret& record) {
  const bool permitted =
      std::ranges::any_of(words_, [&](const Word& word) { return word.part == kPartCount && Counts(word); });
  if (client.is_belay() || permitted || record.install != world_.cluster.install) return;
  // Only the first write of an attempt: by a later one, something has been let through.
  client.refused = client.refused || (client.writing == 0 && client.uninstall_writes == 1);
}

void Referee::RecordUpdating(Client& client, const Secret& before, const Secret& after) {
  const auto locks = [](HelmStatus status) {
    return IsPending(status) || status == HelmStatus::kUninstalling;
  };
  // An upgrade under way is about to make the same write.
  const Secret* last = world_.cluster.Last();
  const bool upgrading =
      after.status == HelmStatus::kSuperseded && last != nullptr && IsPending(last->status);
  if (client.refused && !upgrading)
    Fail(Invariant::kRefusalChangesNothing, fmt::format("it wrote record {}", after.revision));
  if (client.role == Role::kRecovery) {
    if (locks(before.status) && !before.corrupt) JudgeUnlock(before);
    if (IsUninstall(after.status)) Fail(Invariant::kRecoveryNeverDeletes, "it began an uninstall");
  }
  if (!client.is_belay() && locks(after.status)) client.writing = after.uid;
  // The attempt that makes a record `uninstalling` says nothing about its own end.
  if (before.status != after.status && after.status == HelmStatus::kUninstalling)
    uninstall_tried_.erase(after.uid);
  if (after.status == HelmStatus::kFailed &&
      (!deployed_.contains(after.uid) || IsPending(before.status) || !client.is_belay())) {
    failures_.push_back({after.uid, client.writing == 0 ? after.uid : client.writing, after.chart,
                         after.created, world_.cluster.now});
  }
  for (Failure& failure : failures_)
    failure.overtaken |= failure.uid == after.uid && after.status == HelmStatus::kDeployed;
  if (IsUninstall(before.status) && !IsUninstall(after.status) && client.is_belay()) Reinstalled(after.uid);
  if (after.status == HelmStatus::kDeployed) deployed_.insert(after.uid);
}

void Referee::RecordDeleting(const Client& client) {
  if (client.refused) Fail(Invariant::kRefusalChangesNothing, "it deleted a record");
  if (client.role == Role::kRecovery) Fail(Invariant::kRecoveryNeverDeletes, "it deleted a record");
}

// Writers.

void Referee::RecoveryPlanned(bool requested, bool blocked) {
  const Cluster& cluster = world_.cluster;
  recovery_requested_ = requested;
  delete_hook_failed_ =
      cluster.Last() != nullptr && std::ranges::any_of(std::array{kWipeJob, kNotifyJob}, [&](Part hook) {
        Secret last = *cluster.Last();
        return cluster.objects.at(hook).job == JobState::kFailed &&
               !std::string_view(last.PhaseOf(hook)).empty();
      });
  const Object& migration = cluster.objects[kMigrateJob];
  for (Client* helm : world_.Writers()) {
    helm->showed_life = helm->local || (helm->role == Role::kEngine && world_.engine.Says(world_).working) ||
                        (migration.job == JobState::kRunning && helm->awaited_job == migration.uid);
    if (blocked && cluster.Last() != nullptr && helm->writing == cluster.Last()->uid)
      world_.Count(Seen::kWriterSpared);
  }
}

// docs/recovery.md: a writer that leaves no trace counts as gone once a person asks for recovery, someone
// tries to uninstall its revision, or its delete hook has failed.
void Referee::JudgeUnlock(const Secret& record) {
  for (const Client* helm : world_.Writers()) {
    if (helm->writing != record.uid) continue;
    const bool hook_failed =
        delete_hook_failed_ || (helm->awaited_job != 0 && helm->awaited_job == world_.last_failed_job);
    if (helm->showed_life || !(recovery_requested_ || uninstall_tried_.contains(record.uid) || hook_failed)) {
      Fail(Invariant::kLiveWriterStaysLocked,
           fmt::format("{} is still writing revision {}, {}", helm->name, record.revision,
                       helm->showed_life ? "and showed it" : "and nothing suggested otherwise"));
    }
    world_.Count(Seen::kUnseenWriterUnlocked);
  }
}

// Teardowns.

void Referee::TeardownRequested(const TeardownRequest& request) {
  const Cluster& cluster = world_.cluster;
  Interfered();
  teardown_ = {.chart = ListedNow(cluster), .had_operator = cluster.OperatorRuns()};
  if (cluster.tracked && seen_install_ != cluster.install) teardown_.chart.reset();
  teardown_.covers_all =
      !request.automatic && cluster.Last() != nullptr && !IsUninstall(cluster.Last()->status);
  if (request.automatic) {
    BeginRemoval();
  } else {
    teardown_.word =
        words_.emplace_back(Word{.install = cluster.install, .given = cluster.now, .begun = true});
  }
}

void Referee::TeardownResumed() {
  world_.Count(Seen::kTeardownResumed);
  if (teardown_.word) words_.push_back(*teardown_.word);
}

void Referee::TeardownEnded(const TeardownOutcome& outcome) {
  if (outcome.blocker != kPartCount) {
    world_.Say("the teardown is blocked by {}", RefOf(outcome.blocker).name);
    world_.Count(IsHook(outcome.blocker) ? Seen::kTeardownBlockedByHook : Seen::kTeardownBlockedByObject);
    if (!teardown_.disturbed) JudgeBlocker(outcome.blocker);
  } else if (!outcome.refusal.empty()) {
    world_.Say("the teardown stops: {}", outcome.refusal);
  } else {
    world_.Say("the teardown is done");
    world_.Count(Seen::kTeardownDone);
    if (!teardown_.disturbed) JudgeCompleteness(outcome);
  }
}

// A blocker must be real, and not of the teardown's own making.
void Referee::JudgeBlocker(Part blocker) {
  const Cluster& cluster = world_.cluster;
  const std::string name = ToString(RefOf(blocker));
  if (IsHook(blocker)) return;
  if (blocker == kOrder && teardown_.had_operator && !cluster.objects[kOperator].exists()) {
    Fail(Invariant::kTeardownEnds, "it deleted the operator that " + name + " needed");
  } else if (blocker != kOrder && teardown_.covers_all) {
    Fail(Invariant::kTeardownEnds, "belay itself refused to delete " + name);
  }
}

void Referee::JudgeCompleteness(const TeardownOutcome& outcome) {
  const Cluster& cluster = world_.cluster;
  if (!cluster.records.empty()) Fail(Invariant::kTeardownEnds, "it is done, and Helm's records remain");
  for (const Part part : kManifestParts) {
    const bool may_stay = outcome.reported[part] && (part == kKeptClaim || part == kCrd);
    if (teardown_.chart[part] && cluster.objects.at(part).exists() && !may_stay) {
      Fail(Invariant::kTeardownEnds, "it is done, and " + ToString(RefOf(part)) + " remains");
    }
  }
}

}  // namespace belay::simulation
