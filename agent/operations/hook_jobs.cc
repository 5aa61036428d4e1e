#include "agent/operations/hook_jobs.h"

#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/kube/watch.h"
#include "agent/runtime/resources.h"

namespace belay::operations {
namespace {

using kube::HasCondition;

constexpr std::chrono::seconds kJobControllerDeadline{10};
constexpr std::size_t kMaxLogBytes = 8192;

kube::Target JobTarget(const ObjectRef& ref) { return {"batch", "v1", "jobs", ref.ns, ref.name}; }
kube::Target Pods(const std::string& ns) { return {"", "v1", "pods", ns}; }

// Once a Pod has a node, its status can lag behind its containers.
bool MayHaveStarted(const json& pod) { return !Text(pod, "/spec/nodeName").empty(); }

bool IsRunning(const json& pod) {
  const std::string phase = Text(pod, "/status/phase");
  return phase == "Running" ||
         (phase == "Pending" &&
          std::ranges::any_of(At(pod, "/status/initContainerStatuses"),
                              [](const json& status) { return !At(status, "/state/running").is_null(); }));
}

absl::StatusOr<std::vector<json>> PodsOf(const kube::Client& client, const LiveObject& job) {
  if (IsPod(job.ref)) return kube::ListAll(client, Pods(job.ref.ns).Named(job.ref.name));
  // Both spellings of the label are set from 1.27, and only this one before.
  return kube::ListAll(client, Pods(job.ref.ns), {.label_selector = "controller-uid=" + job.uid});
}

absl::Status PatchJob(const kube::Client& client, const HookRun& job, json spec) {
  const json metadata = {
      {"uid", job.object.uid},
      {"annotations", {{runtime::kHookStartedAnnotation, job.started ? "true" : "false"}}}};
  return client.MergePatch(JobTarget(job.object.ref), {{"metadata", metadata}, {"spec", std::move(spec)}})
      .status();
}

}  // namespace

absl::StatusOr<std::optional<HookRun>> ReadHookRun(const kube::Client& client, const ObjectRef& ref) {
  const absl::StatusOr<json> object = client.Get(IsJob(ref) ? JobTarget(ref) : Pods(ref.ns).Named(ref.name));
  if (absl::IsNotFound(object.status())) return std::nullopt;
  BELAY_RETURN_IF_ERROR(object.status());
  HookRun run{.object = kube::ToLiveObject(*object, ref.group_kind())};
  if (run.object.hook_events.empty()) return std::nullopt;
  if (IsPod(ref)) {
    run.started = MayHaveStarted(*object);
    run.running = IsRunning(*object);
    run.failed = Text(*object, "/status/phase") == "Failed";
    run.succeeded = Text(*object, "/status/phase") == "Succeeded";
    return run;
  }

  BELAY_ASSIGN_OR_RETURN(const std::vector<json> pods, PodsOf(client, run.object));
  const std::string noted = kube::Annotation(*object, runtime::kHookStartedAnnotation);
  run.suspended = Flag(*object, "/spec/suspend");
  run.failed = HasCondition(*object, "Failed");
  run.succeeded = HasCondition(*object, "Complete");
  run.running = std::ranges::any_of(pods, IsRunning);
  const bool ended_a_pod = run.failed || run.succeeded || Number(*object, "/status/failed") > 0 ||
                           Number(*object, "/status/succeeded") > 0;
  // Someone else's suspension removed the Pods without noting what they had done.
  const bool unaccounted = noted.empty() && (ended_a_pod || run.suspended);
  run.started = noted == "true" || unaccounted || std::ranges::any_of(pods, MayHaveStarted);
  return run;
}

std::string ReadHookLogs(const kube::Client& client, const LiveObject& job) {
  std::string logs;
  for (const json& pod : PodsOf(client, job).value_or(std::vector<json>())) {
    json containers = At(pod, "/spec/initContainers");
    for (const json& container : At(pod, "/spec/containers")) containers.push_back(container);
    for (const json& container : containers) {
      if (logs.size() >= kMaxLogBytes || !MayHaveStarted(pod)) break;
      const absl::StatusOr<std::string> log =
          client.WithTimeout(std::chrono::seconds(5))
              .GetText(Pods(job.ref.ns).Named(Text(pod, "/metadata/name")).Sub("log"),
                       {{"container", Text(container, "/name")},
                        {"tailLines", "50"},
                        {"limitBytes", std::to_string(kMaxLogBytes)}});
      if (log.ok()) logs += *log;
    }
  }
  return logs;
}

absl::Status SuspendJob(const kube::Client& client, const HookRun& job) {
  return PatchJob(client, job, {{"suspend", true}});
}

absl::StatusOr<bool> FailJob(const kube::Client& client, const HookRun& job, const std::stop_token& stop) {
  if (job.failed || job.succeeded) return true;
  BELAY_RETURN_IF_ERROR(
      PatchJob(client, job, {{"parallelism", 0}, {"activeDeadlineSeconds", 1}, {"suspend", false}}));
  const absl::Status waited = kube::WaitFor(
      client, JobTarget(job.object.ref), Clock::now() + kJobControllerDeadline, stop, [](const json* live) {
        return live == nullptr || HasCondition(*live, "Failed") || HasCondition(*live, "Complete");
      });
  if (absl::IsDeadlineExceeded(waited)) return false;
  BELAY_RETURN_IF_ERROR(waited);
  return true;
}

absl::Status DeleteJob(const kube::Client& client, const LiveObject& job) {
  return IgnoreNotFound(client.Delete(JobTarget(job.ref), {.uid = job.uid}));
}

}  // namespace belay::operations
