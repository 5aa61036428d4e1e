// Runs delete hooks as Helm does, within deadlines.
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "agent/base/status.h"
#include "agent/helm/manifest.h"
#include "agent/kube/object.h"
#include "agent/kube/watch.h"
#include "agent/operations/hook_jobs.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"

namespace belay::teardown {
namespace {

using operations::Refusal;

// Kubernetes' own default of 6 takes ten minutes to give up.
constexpr int kDefaultBackoffLimit = 1;

HookResult Unrunnable(std::string why) { return {HookOutcome::kUnrunnable, std::move(why)}; }

absl::Status DeleteExactly(const Reader& reader, const Sighting& object) {
  const absl::Status status = reader.Delete(object);
  if (absl::IsNotFound(status) || absl::IsAborted(status)) return absl::OkStatus();
  return WithContext(status, "cannot delete the hook " + ToString(object.ref));
}

absl::StatusOr<json> ObjectOf(const DeleteHook& hook) {
  BELAY_ASSIGN_OR_RETURN(std::vector<json> objects, helm::DocumentToJson(hook.manifest));
  const ObjectRef& ref = hook.hook.object.ref;
  for (json& object : objects) {
    const std::string ns = Text(object, "/metadata/namespace");
    if (Text(object, "/kind") == ref.kind && Text(object, "/metadata/name") == ref.name &&
        (ns.empty() || ref.ns.empty() || ns == ref.ns)) {
      return absl::StatusOr<json>(absl::in_place, std::move(object));
    }
  }
  return InvalidArgument("its manifest does not describe it");
}

class HookRunner {
 public:
  HookRunner(Run& run, const std::string& event) : run_(run), event_(event) {}

  absl::Status RunAll(const std::vector<DeleteHook>& hooks) {
    absl::Status status;
    for (std::size_t index = 0; index < hooks.size() && status.ok(); ++index)
      status = RunOne(hooks[index], index);
    for (const Made& made : std::views::reverse(made_)) {
      const bool by_policy = made.deletable && Contains(made.hook->hook.delete_policies,
                                                        made.failed ? "hook-failed" : "hook-succeeded");
      if (RunsPod(*made.hook) || by_policy) status.Update(Remove(made));
    }
    return status;
  }

 private:
  struct Made {
    const DeleteHook* hook = nullptr;
    LiveObject object;
    bool deletable = true;  // By a delete policy, and so not what the release may rely on.
    bool adopted = false;   // Someone else's uninstall started it.
    bool failed = false;
  };

  absl::Status RunOne(const DeleteHook& hook, std::size_t index) {
    const std::string key = fmt::format("{} {}", event_, index);
    const std::string name =
        fmt::format("{} hook {}", event_, reader_.catalog().Scoped(hook.hook.object.ref));
    if (run_.progress.hooks_done.contains(key)) return absl::OkStatus();
    BELAY_RETURN_IF_ERROR(run_.MayStart(name));
    BELAY_RETURN_IF_ERROR(run_.backend.Confirm().status());
    run_.execution.Say("running the " + name);
    BELAY_ASSIGN_OR_RETURN(const HookResult result, Perform(hook, key));
    if (!result.logs.empty()) Note(event_kind::kHookLog, name, result.logs);

    if (result.outcome == HookOutcome::kVeto) {
      const std::string log(absl::StripAsciiWhitespace(result.logs));
      return Refusal(v1::REASON_HOOK_FAILED, "the {} ran and failed: {}{}{}", name, result.why,
                     log.empty() ? "" : ". Its log ends:\n", log);
    }
    if (result.outcome == HookOutcome::kUnrunnable) {
      if (!run_.terms.skip_unrunnable_hooks)
        return RefuseUnrunnable(event_, reader_.catalog().Scoped(hook.hook.object.ref), result.why);
      nodeless_ = nodeless_ || result.why == kNoNodes;
      // It must not start beside the next hook.
      if (!made_.empty() && made_.back().hook == &hook) {
        BELAY_RETURN_IF_ERROR(Remove(made_.back()));
        made_.pop_back();
      }
      run_.execution.Say(fmt::format("skipped the {}: {}", name, result.why));
      Note(event_kind::kRemoval, "skipped the " + name, result.why);
    }
    run_.progress.hooks_done.insert(key);
    return run_.Save();
  }

  absl::StatusOr<HookResult> Perform(const DeleteHook& hook, const std::string& key) {
    if (nodeless_ && RunsPod(hook)) return Unrunnable(kNoNodes);
    const ObjectRef ref = reader_.catalog().Scoped(hook.hook.object.ref);
    absl::StatusOr<kube::Target> target = reader_.TargetOf(ref);
    absl::StatusOr<json> object = ObjectOf(hook);
    if (!target.ok() || !object.ok())
      return Unrunnable(Message(target.ok() ? object.status() : target.status()));
    const Clock::time_point deadline = RunsPod(hook) ? Bound(*object, IsJob(ref)) : run_.deadline;

    BELAY_ASSIGN_OR_RETURN(const std::optional<Found> earlier, reader_.Find(ref));
    if (earlier) {
      const LiveObject& live = earlier->object;
      if (live.mark ? live.mark != run_.draft.composition.mark() : live.hook_events.empty()) {
        return Unrunnable("an object that is no part of the release has its name");
      }
      // Helm would delete a claim here, and its data with it.
      if (IsDataKind(ref)) return HookResult();
      const bool resumed = run_.progress.hook_begun == key;
      BELAY_ASSIGN_OR_RETURN(const bool under_way, IsUnderWay(hook));
      if (RunsPod(hook) && (resumed || under_way)) {
        made_.push_back({.hook = &hook, .object = live, .adopted = !resumed});
        return Watch(deadline);
      }
      BELAY_RETURN_IF_ERROR(Clear(*target, live));
    }

    run_.progress.hook_begun = key;
    BELAY_RETURN_IF_ERROR(run_.Save());
    target->version = hook.hook.object.version;
    const absl::StatusOr<json> created = reader_.client().Create(target->Named(""), *object);
    if (!created.ok()) {
      if (IsRejection(created.status(), hook, *target)) return Unrunnable(Message(created.status()));
      return WithContext(created.status(), fmt::format("cannot create the {} hook {}", event_, ref));
    }
    made_.push_back({.hook = &hook,
                     .object = kube::ToLiveObject(*created, ref.group_kind()),
                     .deletable = !IsCrd(ref) && (!earlier || hook.hook.ServesOnlyDelete())});
    if (!earlier || RunsPod(hook)) {
      run_.progress.hooks_made.push_back({made_.back().object.ref, made_.back().object.uid});
      BELAY_RETURN_IF_ERROR(run_.Save());
    }
    return RunsPod(hook) ? Watch(deadline) : HookResult();
  }

  // Whether the cluster will not take the hook from anyone. An outage, a right that the caller lacks and
  // belay's own guard are no grounds for a skip.
  bool IsRejection(const absl::Status& status, const DeleteHook& hook, const kube::Target& target) const {
    if (absl::StrContains(status.message(), "belay refused")) return false;
    if (absl::IsNotFound(status) || absl::IsInvalidArgument(status) ||
        absl::StrContains(status.message(), "failed calling webhook"))
      return true;
    // Pod security and quotas answer as access rules do.
    if (!absl::IsPermissionDenied(status) || !RunsPod(hook)) return false;
    operations::Caller caller = run_.draft.caller;
    caller.automatic = false;
    const ObjectRef& ref = hook.hook.object.ref;
    return Require(run_.draft.context, caller, {"create", ref.group, target.plural, ref.ns}).ok();
  }

  absl::StatusOr<bool> IsUnderWay(const DeleteHook& hook) const {
    const ObjectRef& ref = hook.hook.object.ref;
    if (!RunsPod(hook) || ref.name.empty()) return false;
    BELAY_ASSIGN_OR_RETURN(const std::optional<HookRun> run, operations::ReadHookRun(reader_.client(), ref));
    return run && !run->failed && !run->succeeded && !run->suspended && !run->object.terminating &&
           (hook.hook.ServesOnlyDelete() || hook.hook.phase == "Running");
  }

  absl::Status Clear(const kube::Target& target, const LiveObject& live) const {
    BELAY_RETURN_IF_ERROR(Remove({.object = live, .adopted = true}));
    return WithContext(kube::WaitFor(reader_.client(), target, run_.deadline, run_.execution.stop(),
                                     [](const json* object) { return object == nullptr; }),
                       "an earlier " + ToString(live.ref) + " is in the way");
  }

  // The limits are written into the object, so that they hold even if belay stops.
  Clock::time_point Bound(json& object, bool is_job) const {
    const TeardownSettings& settings = run_.terms.settings;
    const Seconds left = std::max(std::chrono::ceil<Seconds>(run_.deadline - Clock::now()), Seconds(1));
    const Seconds own(Number(object, "/spec/activeDeadlineSeconds", left.count()));
    const Seconds limit = std::clamp(settings.hook_deadline.value_or(own), Seconds(1), left);
    if (At(object, "/spec").is_object()) {
      json& spec = object["spec"];
      spec["activeDeadlineSeconds"] = limit.count();
      if (is_job) {
        spec["backoffLimit"] =
            settings.hook_backoff_limit.value_or(Number(spec, "/backoffLimit", kDefaultBackoffLimit));
        // It would take the outcome and the logs away.
        spec.erase("ttlSecondsAfterFinished");
      }
    }
    return Clock::now() + limit;
  }

  absl::StatusOr<HookResult> Watch(Clock::time_point deadline) {
    Made& made = made_.back();
    BELAY_ASSIGN_OR_RETURN(HookResult result, WatchHook(run_, made.object, deadline));
    made.failed = result.outcome == HookOutcome::kVeto;
    return result;
  }

  absl::Status Remove(const Made& made) const {
    // A Helm 3 that still waits for this Job would take its deletion for success, and delete everything.
    if (made.adopted && IsJob(made.object.ref)) {
      BELAY_ASSIGN_OR_RETURN(const auto job, operations::ReadHookRun(reader_.client(), made.object.ref));
      if (job) BELAY_RETURN_IF_ERROR(operations::FailJob(reader_.client(), *job, {}).status());
    }
    return DeleteExactly(reader_, {made.object.ref, made.object.uid});
  }

  void Note(std::string_view kind, const std::string& what, const std::string& why) const {
    run_.draft.context.inventory.Note(
        EventOf(run_.draft.composition.release, run_.draft.caller, kind, what, why));
  }

  Run& run_;
  const Reader& reader_ = run_.reader;
  const std::string& event_;
  std::vector<Made> made_;
  bool nodeless_ = false;
};

}  // namespace

bool RunsPod(const DeleteHook& hook) { return IsJobOrPod(hook.hook.object.ref); }

absl::Status RefuseUnrunnable(const std::string& event, const ObjectRef& hook, const std::string& why) {
  return Refusal(v1::REASON_HOOK_UNRUNNABLE,
                 "the {} hook {} cannot run: {}\nTo go on without it, pass --skip-unrunnable-hooks", event,
                 hook, why);
}

absl::Status ValidateHooks(const Run& run, const std::string& event, const std::vector<DeleteHook>& hooks) {
  for (const DeleteHook& hook : hooks) {
    const ObjectRef ref = run.reader.catalog().Scoped(hook.hook.object.ref);
    absl::StatusOr<kube::Target> target = run.reader.TargetOf(ref);
    const absl::StatusOr<json> object = ObjectOf(hook);
    if (!target.ok() || !object.ok()) continue;
    target->version = hook.hook.object.version;
    const absl::Status status =
        run.reader.client().Create(target->Named(""), *object, {.dry_run = true}).status();
    // A webhook or a policy that denies it now may have gone by its turn.
    if (absl::IsInvalidArgument(status) && !absl::StrContains(status.message(), " denied "))
      return RefuseUnrunnable(event, ref, Message(status));
  }
  return absl::OkStatus();
}

absl::Status RunHooks(Run& run, const std::string& event, const std::vector<DeleteHook>& hooks) {
  absl::Status status = HookRunner(run, event).RunAll(hooks);
  // Those that ran before a crash.
  for (const Sighting& made : run.progress.hooks_made) {
    if (IsJobOrPod(made.ref)) status.Update(DeleteExactly(run.reader, made));
  }
  return status;
}

absl::Status UndoHooks(Run& run) {
  absl::Status status;
  for (const Sighting& made : std::views::reverse(run.progress.hooks_made)) {
    if (!IsDataKind(made.ref)) status.Update(DeleteExactly(run.reader, made));
  }
  run.progress.hooks_done.clear();
  run.progress.hook_begun.clear();
  run.progress.hooks_made.clear();
  status.Update(run.Save());
  return status;
}

}  // namespace belay::teardown
