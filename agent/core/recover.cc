#include "agent/core/recover.h"

#include "agent/core/diagnose.h"
#include "agent/core/engine.h"
#include "agent/core/holds.h"
#include "agent/core/restore.h"

namespace belay::core {
namespace {

constexpr std::size_t kMissingObjectsNamed = 10;

// An engine at work is about to write records of its own.
bool WantsRecordsBack(const Desired& desired) {
  return desired.intent == Intent::kWanted && !desired.working;
}

class Planner {
 public:
  Planner(const ReleaseSnapshot& snapshot, const Evidence& evidence)
      : snapshot_(snapshot), release_(*snapshot.release), evidence_(evidence) {}

  RecoveryPlan Plan(const Catalog& catalog) && {
    if (!evidence_.requested && !MayRepairUnasked(snapshot_)) return {};
    if (const WayRound way = ChooseWayRound(snapshot_); way != WayRound::kNone)
      return std::move(GoRound(way));
    const Revision* newest = release_.Newest();
    if (release_.Status() == HelmStatus::kUninstalling) UndoUninstall(*newest);
    if (IsPending(release_.Status())) Unlock(*newest);
    if (!plan_.blocked.empty()) return std::move(plan_);
    if (release_.trash.restore && !plan_.steps.empty()) {
      plan_.notes.push_back(
          "A restore has not finished, so the Secrets may not match the volumes: upgrade nothing yet. " +
          AdviceOnUnfinishedRestore(release_));
    }

    const bool restoring = RestoreRecords();
    for (const Revision* surplus : SurplusDeployed(release_)) {
      SetStatus(*surplus, HelmStatus::kSuperseded, "a newer revision is deployed");
    }
    if (evidence_.requested && !restoring && newest != nullptr) ReplaceRemovedApis(*newest, catalog);
    if (!evidence_.missing.empty()) {
      plan_.notes.push_back("Missing until the next upgrade or rollback: " +
                            NameSome(evidence_.missing, kMissingObjectsNamed) + ".");
    }
    return std::move(plan_);
  }

 private:
  void SetStatus(const Revision& revision, HelmStatus to, std::string why) {
    const Record& record = revision.record;
    plan_.steps.push_back({repair::SetStatus{record.revision, record.status, to},
                           fmt::format("set revision {} from {} to {}", record.revision, record.status, to),
                           std::move(why)});
  }

  RecoveryPlan& GoRound(WayRound way) {
    const Desired& desired = snapshot_.desired;
    const int newest = release_.Newest()->record.revision;
    if (way == WayRound::kMarkForRetry) {
      plan_.steps.push_back(
          {repair::MarkForRetry{newest, desired.upgrades_from},
           fmt::format("set revision {} from failed to {}", newest, desired.upgrades_from),
           desired.engine + " uninstalls a release that has failed, and upgrades this one in place"});
      return plan_;
    }
    const bool aside = way == WayRound::kSetAside;
    const std::string why = aside ? desired.engine + " goes on only once it no longer finds the release"
                                  : "no engine is waiting for it to be gone";
    for (const Revision& revision : release_.revisions) {
      const int number = revision.record.revision;
      if (revision.presence != Presence::kLive || revision.record.set_aside == aside) continue;
      plan_.steps.push_back(
          {repair::SetAside{number, aside},
           fmt::format("{} the record of revision {}", aside ? "set aside" : "put back", number), why});
    }
    // At any step, what Helm finds is the newest part of the history.
    if (!aside) std::ranges::reverse(plan_.steps);
    if (aside && (release_.Find(1) == nullptr || !HasSecret(*release_.Find(1)))) {
      plan_.steps.insert(plan_.steps.begin(), {repair::BlockInstall{newest}, "reserve the name of revision 1",
                                               "no install may begin over the release's objects"});
    }
    return plan_;
  }

  // Why the writer counts as gone. Otherwise empty, with the plan blocked. Age is never a reason.
  std::string WriterGone(const Revision& newest, const std::string& other_proof) {
    std::vector<std::string> life = evidence_.signs_of_life;
    const bool engine_moved_on = EngineWriterGone(snapshot_);
    if (snapshot_.desired.working && !engine_moved_on)
      life.push_back(snapshot_.desired.engine + " is working on it");
    if (!life.empty()) {
      plan_.blocked = fmt::format("its writer shows signs of life: {}", fmt::join(life, "; "));
      return "";
    }
    if (!other_proof.empty()) return other_proof;
    if (engine_moved_on)
      return snapshot_.desired.engine + " wrote it, and has since restarted or reported a failure";
    if (newest.writer_gone) return "its writer has given up or been interrupted";
    if (evidence_.requested) return "recovery was asked for, and nothing shows a writer at work";
    plan_.blocked = "nothing shows that its writer is gone";
    return "";
  }

  void BlockOn(const HookRun& running) {
    plan_.blocked = fmt::format("its hook {} is still running", running.object.ref);
  }

  void Unlock(const Revision& newest) {
    if (const HookRun* running = FindIf(evidence_.hooks, &HookRun::running)) return BlockOn(*running);
    const std::string why = WriterGone(newest, "");
    if (why.empty()) return;
    SetStatus(newest, HelmStatus::kFailed, why);
    if (!newest.writer_gone && !EngineWriterGone(snapshot_)) {
      plan_.notes.emplace_back(
          "A Helm that is waiting (--wait) on another machine leaves no trace in the cluster. Make sure that "
          "none is.");
    }
  }

  void UndoUninstall(const Revision& newest) {
    const std::vector<HookRun> runs = Filtered(evidence_.hooks, [&](const HookRun& run) {
      const Hook* hook = newest.record.contents.FindHook(run.object.ref);
      return hook != nullptr && hook->ServesDelete() &&
             (hook->ServesOnlyDelete() || hook->phase == "Running");
    });
    for (const HookRun& run : runs) {
      if (IsJob(run.object.ref) && !run.failed && !run.succeeded && !run.suspended) {
        plan_.steps.push_back({repair::SuspendHook{run}, "suspend " + ToString(run.object.ref),
                               "it is a delete hook that could still run"});
      }
    }

    // The uninstall may have overwritten the record of an install or upgrade that is still at work.
    for (const HookRun& run : evidence_.hooks) {
      const Hook* hook = newest.record.contents.FindHook(run.object.ref);
      if (run.running && hook != nullptr && !hook->ServesDelete() && !hook->Serves("test"))
        return BlockOn(run);
    }

    // A hook that this record never started is left from another uninstall.
    const HookRun* failed = FindIf(runs, [&](const HookRun& run) {
      return run.failed && !newest.record.contents.FindHook(run.object.ref)->phase.empty();
    });
    const std::string why = WriterGone(
        newest, failed == nullptr ? "" : fmt::format("Helm stopped when {} failed", failed->object.ref));
    if (why.empty()) return;
    for (const HookRun& run : runs) {
      if (IsJob(run.object.ref)) {
        plan_.steps.push_back({repair::RetireHook{run}, "fail and delete " + ToString(run.object.ref), why});
      } else if (!run.failed && !run.succeeded) {
        plan_.notes.push_back(
            fmt::format("The delete hook {} can still run, and a Pod cannot be suspended. Delete it once no "
                        "Helm is waiting for it.",
                        run.object.ref));
      }
    }
    auto [status, reason] = StatusAfterUninstall(newest, runs);
    SetStatus(newest, status, std::move(reason));
  }

  std::pair<HelmStatus, std::string> StatusAfterUninstall(const Revision& newest,
                                                          const std::vector<HookRun>& runs) const {
    const std::vector<Hook>& hooks = newest.record.contents.hooks;
    const bool hook_started = std::ranges::any_of(hooks, [&](const Hook& hook) {
      const ObjectRef& ref = hook.object.ref;
      if (!hook.ServesDelete() || !IsJobOrPod(ref)) return false;
      const HookRun* run = FindIf(runs, [&](const HookRun& r) { return SameObject(r.object.ref, ref); });
      // Helm reached a hook that is gone by now, so nothing can show that it did not run.
      return run == nullptr ? !hook.phase.empty() : run->started;
    });
    if (hook_started) return {HelmStatus::kFailed, "a delete hook may have started"};
    if (!evidence_.missing.empty()) return {HelmStatus::kFailed, "some of its objects are gone"};
    if (newest.before_uninstall == HelmStatus::kDeployed) {
      return {HelmStatus::kDeployed, "the journal saw it deployed, and no delete hook started"};
    }
    if (newest.before_uninstall != HelmStatus::kUnknown) {
      return {HelmStatus::kFailed, fmt::format("it was {} before the uninstall", newest.before_uninstall)};
    }
    // A revision that succeeded superseded the one before it, and left no hook of its own unfinished.
    const bool unfinished =
        release_.Deployed() != nullptr || std::ranges::any_of(hooks, [](const Hook& hook) {
          return !hook.ServesDelete() && !hook.Serves("test") && !hook.phase.empty() &&
                 hook.phase != "Succeeded";
        });
    if (evidence_.requested && !unfinished) {
      return {HelmStatus::kDeployed, "every object is live, and no delete hook started"};
    }
    return {HelmStatus::kFailed, "nothing shows that it was ever deployed"};
  }

  bool RestoreRecords() {
    const std::vector<const Revision*> restorable = Restorable(release_);
    const bool wanted = evidence_.sightings_live && WantsRecordsBack(snapshot_.desired);
    if (!evidence_.requested && !wanted) return false;
    if (release_.removal && !release_.removal->let_go && !release_.HasRecords()) {
      plan_.blocked =
          fmt::format("it was uninstalled ({}), so there is nothing to mend", release_.removal->authority);
      return false;
    }
    // Its old records would make the next install an upgrade, and a restore would take that one's Secrets.
    if (evidence_.agent_is_away && !release_.HasRecords() && !evidence_.missing.empty()) {
      plan_.blocked = fmt::format(
          "its records have gone, and so has {}. Only the agent's journal can tell whether it was "
          "uninstalled. Once the agent is back, run: belay status {} -n {}",
          evidence_.missing.front(), release_.key.name, release_.key.ns);
      return false;
    }

    for (const Revision* revision : restorable) {
      const int number = revision->record.revision;
      HelmStatus status = revision->record.status;
      // Its objects may have gone with the records, and only what is running may be called deployed.
      if (IsUninstall(status) || (status == HelmStatus::kDeployed && !evidence_.missing.empty())) {
        status = HelmStatus::kFailed;
      }
      plan_.steps.push_back({repair::RestoreRecord{number, revision->body_id, status},
                             fmt::format("restore revision {} from the journal as {}", number, status),
                             fmt::format("its record is {}", revision->presence)});
    }
    for (const Revision& revision : release_.revisions) {
      if (revision.presence == Presence::kCorrupt && !Contains(restorable, &revision)) {
        plan_.blocked = fmt::format(
            "the record of revision {0} cannot be read ({1}), and the journal has no finished copy. Helm "
            "passes over it; to free its number, run: kubectl delete secret sh.helm.release.v1.{2}.v{0} -n "
            "{3}",
            revision.record.revision, revision.fault, release_.key.name, release_.key.ns);
      }
    }
    if (restorable.empty() && !release_.HasRecords()) {
      plan_.blocked = "the journal has no finished revision to restore";
    }
    return !restorable.empty();
  }

  void ReplaceRemovedApis(const Revision& newest, const Catalog& catalog) {
    if (newest.record.status == HelmStatus::kUninstalled) return;
    const Revision& base = release_.Deployed() != nullptr ? *release_.Deployed() : newest;
    RemovedApis removed = FindRemovedApis(base.record.contents.objects, catalog);
    if (!removed.undecided_groups.empty()) {
      plan_.notes.push_back(
          fmt::format("Discovery of {} is failing, so the manifest's APIs were not checked.",
                      fmt::join(removed.undecided_groups, ", ")));
      return;
    }
    if (removed.changes.empty()) return;

    const auto changes = Transformed(removed.changes, [](const ApiChange& change) {
      return change.to.empty() ? fmt::format("without {} ({})", change.ref, change.from)
                               : fmt::format("with {} as {}", change.ref, change.to);
    });
    const int next = std::max(newest.record.revision, release_.revisions.back().record.revision) + 1;
    plan_.steps.push_back(
        {repair::ReplaceApis{base.record.revision, next, std::move(removed.changes)},
         fmt::format("copy revision {} to revision {}, {}", base.record.revision, next,
                     fmt::join(changes, ", ")),
         "Helm cannot upgrade from a manifest that names an API which the cluster no longer serves"});
  }

  const ReleaseSnapshot& snapshot_;
  const Release& release_;
  const Evidence& evidence_;
  RecoveryPlan plan_;
};

}  // namespace

bool MayRepairUnasked(const ReleaseSnapshot& snapshot) {
  const WayRound way = ChooseWayRound(snapshot);
  // What belay has set aside is its own to put back.
  if (way == WayRound::kPutBack) return true;
  if (snapshot.release->level == Level::kObserved || !snapshot.settings.auto_repair) return false;
  if (way != WayRound::kNone) return true;
  // An upgrade would make empty claims where that restore has yet to bind the old ones.
  const Revision* newest = snapshot.release->Newest();
  if (newest != nullptr && newest->record.description == kRestoreDescription) return false;
  switch (Diagnose(snapshot).state) {
    case State::kLocked:
    case State::kStuckUninstalling:
    case State::kSeveralDeployed:
      return true;
    case State::kHistoryLost:
    case State::kCorrupt:
      return WantsRecordsBack(snapshot.desired);
    default:
      return false;
  }
}

RecoveryPlan PlanRecovery(const ReleaseSnapshot& snapshot, const Evidence& evidence, const Catalog& catalog) {
  return Planner(snapshot, evidence).Plan(catalog);
}

}  // namespace belay::core
