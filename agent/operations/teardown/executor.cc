// Carries a Draft out, stage by stage.

#include "agent/base/status.h"
#include "agent/core/teardown.h"
#include "agent/operations/teardown/draft.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"

namespace belay::teardown {
namespace {

using operations::Refusal;

json ToJson(const std::vector<Sighting>& objects) {
  json list = json::array();
  for (const auto& [ref, uid] : objects) list.push_back({ref.group, ref.kind, ref.ns, ref.name, uid});
  return list;
}

std::vector<Sighting> ToSightings(const json& list) {
  return Transformed(list, [](const json& each) {
    return Sighting{{Text(each, "/0"), Text(each, "/1"), Text(each, "/2"), Text(each, "/3")},
                    Text(each, "/4")};
  });
}

Progress ToProgress(const json& saved) {
  const std::vector<std::string> done = Texts(saved, "/hooksDone");
  const std::vector<std::string> approved = Texts(saved, "/approved");
  return {{done.begin(), done.end()},           Text(saved, "/hookBegun"),
          ToSightings(At(saved, "/hooksMade")), {approved.begin(), approved.end()},
          ToSightings(At(saved, "/data")),      Flag(saved, "/removing")};
}

std::string KeyOf(const ObjectRef& ref) { return ref.group + " " + ToString(ref); }

// No record of the release names it, and it may hold a user's data.
bool IsUsersResource(const Item& item) {
  return item.stage == Stage::kDependants || item.stage == Stage::kListed;
}

void AddRemaining(v1::TeardownReport::Remaining& entry, const ObjectRef& ref, const std::string& why) {
  *entry.mutable_object() = operations::ToProto(ref);
  entry.set_why(why);
}

// One attempt at carrying the plan out.
class Executor {
 public:
  Executor(Draft& draft, TeardownBackend& backend, operations::Execution& execution, const json& saved)
      : run_{draft, backend, execution, ToProgress(saved)} {
    if (!saved.is_null()) return;
    progress_.data = draft.Data();
    // A yes is no more for an object that takes a free name than for one that replaces another.
    const auto release = draft.context.inventory.Known(draft.composition.release);
    for (const Part& part : draft.survey.composition.parts) {
      if (part.source == Source::kManifest && release->FindData(part.ref) != nullptr &&
          !draft.survey.objects.contains(part.ref))
        progress_.data.push_back({part.ref, kGoneUid});
    }
    for (const Item& item : first_.deletes() | std::views::filter(IsUsersResource))
      progress_.approved.insert(KeyOf(item.ref()));
  }

  absl::Status CarryOut() {
    BELAY_RETURN_IF_ERROR(CheckPostDeleteHooks());
    absl::Status status = RunStages();
    if (!status.ok() && !progress_.removing) {
      absl::Status undone = UndoHooks(run_);
      undone.Update(backend_.CallOff());
      run_.execution.SetResult(undone.ok()
                                   ? "nothing was removed, and the release is as it was"
                                   : "nothing was removed, but belay could not tidy up: " + Message(undone));
    } else if (!status.ok()) {
      run_.execution.SetResult("the release is partly removed; the same command goes on from here");
    }
    if (progress_.removing) Report(status.ok());
    return status;
  }

 private:
  // Finding this out only once everything has gone would be no help.
  absl::Status CheckPostDeleteHooks() const {
    const Composition& composition = draft_.composition;
    const DeleteHook* hook = FindIf(composition.post_delete, RunsPod);
    if (run_.terms.skip_unrunnable_hooks || progress_.removing || hook == nullptr ||
        std::ranges::any_of(composition.pre_delete, RunsPod) || !ReadNodes(run_.reader).none()) {
      return absl::OkStatus();
    }
    return RefuseUnrunnable("post-delete", hook->hook.object.ref, kNoNodes);
  }

  absl::Status RunStages() {
    const Composition& composition = draft_.composition;
    BELAY_RETURN_IF_ERROR(run_.Save());
    // A resumed teardown may find data that its plan did not show, and a hook could erase that.
    BELAY_RETURN_IF_ERROR(Refresh());
    BELAY_RETURN_IF_ERROR(backend_.Open(progress_.data));
    // A hook may delete the very objects that lead to others.
    BELAY_RETURN_IF_ERROR(Trace());
    // The guard would have refused these requests until now.
    if (!run_.terms.skip_unrunnable_hooks && !progress_.removing) {
      BELAY_RETURN_IF_ERROR(ValidateHooks(run_, "pre-delete", composition.pre_delete));
      BELAY_RETURN_IF_ERROR(ValidateHooks(run_, "post-delete", composition.post_delete));
    }
    if (!composition.pre_delete.empty()) BELAY_RETURN_IF_ERROR(backend_.BeginHooks());
    BELAY_RETURN_IF_ERROR(Hooks("pre-delete", composition.pre_delete));
    BELAY_RETURN_IF_ERROR(Refresh());
    if (run_.execution.stop().stop_requested())
      return absl::CancelledError("stopped before the first removal");
    BELAY_RETURN_IF_ERROR(backend_.BeginRemovals());
    progress_.removing = true;
    BELAY_RETURN_IF_ERROR(run_.Save());

    // A controller can make objects for as long as it runs, so each group of stages starts from a new survey.
    for (const Stage last : {Stage::kOwnResources, Stage::kWorkloads, Stage::kAccess}) {
      BELAY_RETURN_IF_ERROR(RemoveThrough(last));
    }
    BELAY_RETURN_IF_ERROR(Hooks("post-delete", composition.post_delete));
    if (!composition.post_delete.empty()) BELAY_RETURN_IF_ERROR(backend_.EndHooks());
    BELAY_RETURN_IF_ERROR(RemoveThrough(Stage::kHookLeftovers));
    BELAY_RETURN_IF_ERROR(RemoveThrough(Stage::kNamespaces));
    BELAY_RETURN_IF_ERROR(Verify());
    BELAY_RETURN_IF_ERROR(backend_.Close());
    return RemoveThrough(Stage::kHome);
  }

  absl::Status Hooks(const std::string& event, const std::vector<DeleteHook>& hooks) {
    stale_ = stale_ || !hooks.empty();
    return RunHooks(run_, event, hooks);
  }

  absl::Status Trace() { return backend_.Trace(ObjectsToTrace(draft_.survey, draft_.plan)); }

  absl::Status Refresh() {
    if (std::exchange(stale_, false)) {
      std::vector<Part>& parts = draft_.composition.parts;
      const std::size_t size = parts.size();
      AddJournaledParts(draft_.composition, *draft_.context.inventory.Known(draft_.composition.release));
      const absl::Status prepared = draft_.Prepare();
      parts.resize(size);
      BELAY_RETURN_IF_ERROR(prepared);
      // After the survey, so that none of what it found is a later install's.
      BELAY_RETURN_IF_ERROR(backend_.Confirm().status());
      BELAY_RETURN_IF_ERROR(Trace());
    }
    std::vector<ObjectRef> unapproved;
    for (const Item& item : draft_.plan.deletes() | std::views::filter(IsUsersResource)) {
      if (!item.found.object.terminating && !progress_.approved.contains(KeyOf(item.ref())))
        unapproved.push_back(item.ref());
    }
    for (const Sighting& found : draft_.Data()) {
      const Sighting* confirmed = FindBy(progress_.data, &Sighting::ref, found.ref);
      if (confirmed != nullptr && confirmed->uid != found.uid) unapproved.push_back(found.ref);
    }
    if (unapproved.empty()) return absl::OkStatus();
    return Refusal(v1::REASON_PLAN_CHANGED, "{} would have to go too, which the confirmed plan did not say",
                   NameSome(unapproved));
  }

  absl::Status RemoveThrough(Stage last) {
    for (bool again = true; std::exchange(again, false);) {
      BELAY_RETURN_IF_ERROR(Refresh());
      for (const Wave& wave : draft_.plan.waves) {
        if (wave.stage > last || again) break;
        BELAY_ASSIGN_OR_RETURN(again, Remove(wave));
      }
    }
    return absl::OkStatus();
  }

  // Returns whether it abandoned something, which changes the rest of the plan.
  absl::StatusOr<bool> Remove(const Wave& wave) {
    const std::string what = DescribeWave(wave);
    BELAY_RETURN_IF_ERROR(run_.MayStart("step: " + what));
    run_.execution.Say(what);
    stale_ = true;
    BELAY_ASSIGN_OR_RETURN(const std::vector<Blocked> left, RemoveWave(run_, wave));
    for (const Blocked& blocked : left) blocked_[blocked.object.ref] = blocked.why;

    if (const Blocked* stuck = FindBy(left, &Blocked::abandoned, false)) {
      const bool hint = stuck->abandonable && !run_.terms.abandon_blocked;
      return Refusal(v1::REASON_TEARDOWN_BLOCKED, "{} will not go: {}{}", stuck->object.ref, stuck->why,
                     hint ? "\nTo finish without it, pass --abandon-blocked" : "");
    }
    for (const Blocked& blocked : left) {
      draft_.terms.options.abandoned.insert(blocked.object.uid);
      run_.execution.Say("going on without " + ToString(blocked.object.ref));
    }
    return !left.empty();
  }

  absl::Status Verify() {
    BELAY_RETURN_IF_ERROR(Refresh());
    std::vector<ObjectRef> back;
    for (const Item& item : draft_.plan.deletes()) {
      if (item.stage != Stage::kHome) back.push_back(item.ref());
    }
    if (back.empty()) return absl::OkStatus();
    for (const ObjectRef& ref : back) blocked_[ref] = "something creates it again";
    return Refusal(v1::REASON_TEARDOWN_BLOCKED, "something keeps creating " + NameSome(back));
  }

  void Report(bool finished) {
    std::map<ObjectRef, std::string> kept;
    for (const Kept& each : draft_.plan.kept) {
      if (!IsVolume(each.ref) || !run_.reader.IsAbsent(each.ref)) kept.emplace(each.ref, each.why);
    }
    // Hooks, controllers and provisioners delete things too.
    const auto account_for = [&](const ObjectRef& ref, const std::string& why, bool ours) {
      if (run_.gone.contains(ref) || kept.contains(ref) || blocked_.contains(ref)) return;
      if (!run_.reader.IsAbsent(ref)) {
        kept.emplace(ref, why);
      } else if (ours) {
        run_.gone.insert(ref);
      }
    };
    const char* const unreached =
        finished ? "it no longer belongs to what was deleted" : "the delete stopped before it";
    for (const Item& item : first_.deletes()) account_for(item.ref(), unreached, true);
    for (const Item& item : first_.awaited()) {
      if (IsDataKind(item.ref())) account_for(item.ref(), unreached, true);
    }
    for (const ObjectRef& volume : first_.reclaimed)
      account_for(volume, finished ? kNotYetReclaimed : unreached, true);
    for (const Kept& each : first_.kept) account_for(each.ref, each.why, each.ours);
    std::erase_if(run_.gone,
                  [&](const ObjectRef& ref) { return blocked_.contains(ref) || kept.contains(ref); });
    std::erase_if(kept, [&](const auto& each) { return blocked_.contains(each.first); });

    v1::TeardownReport report;
    for (const ObjectRef& ref : run_.gone) *report.add_gone() = operations::ToProto(ref);
    for (const auto& [ref, why] : kept) AddRemaining(*report.add_kept(), ref, why);
    for (const auto& [ref, why] : blocked_) AddRemaining(*report.add_blocked(), ref, why);
    run_.execution.SetTeardown(std::move(report));
    if (!finished) return;
    run_.execution.SetResult(fmt::format("{} is removed: {} gone, {} kept, {} blocked",
                                         draft_.composition.release, run_.gone.size(), kept.size(),
                                         blocked_.size()));
  }

  Run run_;
  Draft& draft_ = run_.draft;
  TeardownBackend& backend_ = run_.backend;
  Progress& progress_ = run_.progress;
  const Plan first_ = draft_.plan;
  bool stale_ = false;  // The cluster has changed since the last survey.
  std::map<ObjectRef, std::string> blocked_;
};

}  // namespace

absl::Status Run::Save() const {
  json checkpoint = backend.Checkpoint();
  checkpoint["confirmed"] = backend.confirmed().time_since_epoch().count();
  checkpoint["progress"] = {{"hooksDone", progress.hooks_done},
                            {"hookBegun", progress.hook_begun},
                            {"hooksMade", ToJson(progress.hooks_made)},
                            {"data", ToJson(progress.data)},
                            {"approved", progress.approved},
                            {"removing", progress.removing}};
  return execution.Checkpoint(std::move(checkpoint));
}

absl::Status Run::MayStart(const std::string& step) const {
  if (execution.stop().stop_requested()) return absl::CancelledError("stopped before the " + step);
  if (Clock::now() < deadline) return absl::OkStatus();
  return Refusal(v1::REASON_TEARDOWN_BLOCKED, "the time ran out before the " + step);
}

absl::Status TeardownBackend::Run(Draft& draft, operations::Execution& execution) {
  execution_ = &execution;
  return Executor(draft, *this, execution, At(deletion_.checkpoint, "/progress")).CarryOut();
}

}  // namespace belay::teardown
