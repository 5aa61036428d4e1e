// Follows one hook's Job or Pod to its end.

#include "agent/base/status.h"
#include "agent/kube/watch.h"
#include "agent/operations/hook_jobs.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"

namespace belay::teardown {
namespace {

// The watch on a Job shows its end at once, but not what holds up its Pods.
constexpr std::chrono::milliseconds kLookWhileStarting{500};
constexpr std::chrono::milliseconds kLookWhileRunning{2000};

class HookWatch {
 public:
  HookWatch(const Reader& reader, const LiveObject& hook) : reader_(reader), hook_(hook) {}

  absl::StatusOr<HookResult> Follow(Clock::time_point deadline, const std::stop_token& stop) {
    BELAY_ASSIGN_OR_RETURN(const kube::Target target, reader_.TargetOf(hook_.ref));
    HookOutcome outcome = HookOutcome::kWaiting;
    while (outcome == HookOutcome::kWaiting) {
      const auto look =
          std::min(deadline, Clock::now() + (sight_.ran ? kLookWhileRunning : kLookWhileStarting));
      absl::Status waited =
          kube::WaitFor(reader_.client(), target, look, stop, [this](const json* live) { return See(live); });
      if (!waited.ok() && !absl::IsDeadlineExceeded(waited)) return waited;
      absl::Status looked = LookAtPods();
      if (!looked.ok() && !absl::IsUnavailable(looked)) return looked;
      if (!sight_.ended && Clock::now() >= deadline) End("its deadline passed");
      // What could not be seen may have run.
      if (!looked.ok() && sight_.ended) sight_.ran = true;
      if (looked.ok() || sight_.ended) outcome = JudgeHook(sight_);
    }
    if (sight_.ran) ReadLogs();
    return HookResult{outcome, Explain(outcome), logs_};
  }

 private:
  void End(const std::string& how) {
    sight_.ended = true;
    ending_ = how;
  }

  // Returns whether it is over.
  bool See(const json* live) {
    if (live == nullptr || Text(*live, "/metadata/uid") != hook_.uid) {
      // Helm 3 takes this for success. Nothing shows what the hook did, or would have said.
      sight_.ran = true;
      End("someone deleted it");
      return true;
    }
    if (IsPod(hook_.ref)) {
      pods_ = {*live};
      sight_.succeeded = Text(*live, "/status/phase") == "Succeeded";
      if (Text(*live, "/status/phase") == "Failed") Fail(*live, "/status");
    } else {
      for (const json& condition : At(*live, "/status/conditions")) {
        if (Text(condition, "/status") != "True") continue;
        const std::string type = Text(condition, "/type");
        sight_.succeeded = sight_.succeeded || type == "Complete";
        if (type == "Failed" || type == "FailureTarget") Fail(condition, "");
      }
      // A Job counts the Pod that its deadline ends as failed, whether or not that had started.
      const bool had_pod_end = Number(*live, "/status/failed") + Number(*live, "/status/succeeded") > 0;
      sight_.ran = sight_.ran || (had_pod_end && (!sight_.ended || !looked_));
    }
    return sight_.succeeded || sight_.failed || sight_.ended;
  }

  void Fail(const json& holder, const std::string& pointer) {
    if (Text(holder, pointer + "/reason") == "DeadlineExceeded") {
      End("its deadline passed");
    } else {
      sight_.failed = true;
      ending_ = Text(holder, pointer + "/message");
    }
  }

  absl::Status LookAtPods() {
    if (IsJob(hook_.ref)) {
      BELAY_ASSIGN_OR_RETURN(pods_,
                             reader_.ListWhole({"", "Pod"}, hook_.ref.ns, "controller-uid=" + hook_.uid));
    }
    looked_ = true;
    for (const json& pod : pods_) {
      sight_.ran = sight_.ran || HasRun(pod);
      if (const std::string failure = FailureOf(pod); !failure.empty()) failure_ = failure;
    }
    // A Job that restarts its containers deletes its Pod, and the logs with it, when it gives up.
    if (!failure_.empty()) ReadLogs();
    if (sight_.ran || sight_.ended) return absl::OkStatus();

    const Nodes nodes = ReadNodes(reader_);
    std::string obstacle = pods_.empty() ? WhyNoPod() : ObstacleOf(pods_.front(), nodes);
    sight_.nodeless = nodes.none();
    if (sight_.nodeless) obstacle = kNoNodes;
    if (sight_.obstacle.empty()) obstructed_since_ = Clock::now();
    sight_.obstacle = obstacle;
    sight_.obstructed_for =
        std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - obstructed_since_);
    return absl::OkStatus();
  }

  // Only an Event tells that admission turned the Pod away.
  std::string WhyNoPod() const {
    const auto events =
        kube::ListAll(reader_.client(), {"", "v1", "events", hook_.ref.ns},
                      {.field_selector = "reason=FailedCreate,involvedObject.uid=" + hook_.uid});
    return events.ok() && !events->empty() ? "its Pod was refused: " + Text(events->back(), "/message") : "";
  }

  void ReadLogs() {
    if (std::string logs = operations::ReadHookLogs(reader_.client(), hook_); !logs.empty())
      logs_ = std::move(logs);
  }

  std::string Explain(HookOutcome outcome) const {
    if (outcome == HookOutcome::kVeto) return failure_.empty() ? ending_ : failure_;
    return sight_.obstacle.empty() ? "it had not started when " + ending_ : sight_.obstacle;
  }

  const Reader& reader_;
  const LiveObject& hook_;
  HookSight sight_;
  std::vector<json> pods_;
  bool looked_ = false;
  Clock::time_point obstructed_since_;
  std::string ending_;
  std::string failure_;
  std::string logs_;
};

}  // namespace

absl::StatusOr<HookResult> WatchHook(const Run& run, const LiveObject& hook, Clock::time_point deadline) {
  return HookWatch(run.reader, hook).Follow(deadline, run.execution.stop());
}

}  // namespace belay::teardown
