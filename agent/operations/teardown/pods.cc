#include "agent/operations/teardown/reader.h"

#include <absl/strings/str_join.h>

#include "agent/base/status.h"
#include "agent/core/teardown.h"
#include "agent/kube/object.h"

namespace belay::teardown {
namespace {

constexpr std::size_t kWorkloadsNamed = 3;

std::vector<const json*> ContainerStatuses(const json& pod) {
  std::vector<const json*> statuses;
  for (const char* list : {"/status/initContainerStatuses", "/status/containerStatuses"}) {
    for (const json& status : At(pod, list)) statuses.push_back(&status);
  }
  return statuses;
}

// Why none of the workload's Pods runs; empty when one does, or is starting.
absl::StatusOr<std::string> WhyDown(const Reader& reader, const ObjectRef& ref, const Nodes& nodes) {
  BELAY_ASSIGN_OR_RETURN(const json workload, reader.Get(ref));
  if (workload.is_null()) return "it is gone";
  std::string why = "it has no Pod";
  if (IsOlm(ref, "ClusterServiceVersion")) {
    for (const json& deployment : At(workload, "/spec/install/spec/deployments")) {
      BELAY_ASSIGN_OR_RETURN(
          why, WhyDown(reader, {"apps", "Deployment", ref.ns, Text(deployment, "/name")}, nodes));
      if (why.empty()) break;
    }
    return why;
  }
  if (nodes.none()) return kNoNodes;
  std::vector<json> pods = {workload};
  if (!IsPod(ref)) {
    const std::string labels =
        absl::StrJoin(TextMap(workload, "/spec/selector/matchLabels"), ",", absl::PairFormatter("="));
    BELAY_ASSIGN_OR_RETURN(pods, reader.ListWhole({"", "Pod"}, ref.ns, labels));
  }
  for (const json& pod : pods) {
    const std::string phase = Text(pod, "/status/phase");
    if (phase == "Failed" || phase == "Succeeded") continue;
    why = ObstacleOf(pod, nodes);
    if (why.empty()) break;
  }
  return why;
}

}  // namespace

Nodes ReadNodes(const Reader& reader) {
  std::set<std::string> ready;
  const auto add = [&](std::string_view item) {
    const json node = ParseJson(item).value_or(json());
    if (kube::HasCondition(node, "Ready")) ready.insert(Text(node, "/metadata/name"));
  };
  if (!kube::List(reader.client(), {"", "v1", "nodes"}, {}, add).ok()) return {};
  return {std::move(ready)};
}

std::string ObstacleOf(const json& pod, const Nodes& nodes) {
  const std::string node = Text(pod, "/spec/nodeName");
  if (!node.empty() && !nodes.IsReady(node)) return fmt::format("its node {} is not ready", node);
  for (const json& condition : At(pod, "/status/conditions")) {
    // A nominated node is being cleared for it.
    if (Text(condition, "/type") == "PodScheduled" && Text(condition, "/reason") == "Unschedulable" &&
        Text(pod, "/status/nominatedNodeName").empty()) {
      return "its Pod cannot be scheduled: " + Text(condition, "/message");
    }
  }
  static const std::set<std::string> kPullErrors = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull",
                                                    "InvalidImageName"};
  for (const json* status : ContainerStatuses(pod)) {
    const std::string reason = Text(*status, "/state/waiting/reason");
    if (kPullErrors.contains(reason))
      return fmt::format("its image {} cannot be pulled", Text(*status, "/image"));
    if (reason == "CreateContainerConfigError" || reason == "CreateContainerError" ||
        reason == "CrashLoopBackOff") {
      return fmt::format("its container {} does not start: {}", Text(*status, "/name"),
                         Text(*status, "/state/waiting/message"));
    }
  }
  return "";
}

std::string FailureOf(const json& pod) {
  for (const json* status : ContainerStatuses(pod)) {
    for (const char* pointer : {"/state/terminated/exitCode", "/lastState/terminated/exitCode"}) {
      if (const std::int64_t code = Number(*status, pointer); code != 0) {
        return fmt::format("container {} exited with status {}", Text(*status, "/name"), code);
      }
    }
  }
  return "";
}

bool HasRun(const json& pod) {
  return !FailureOf(pod).empty() ||
         std::ranges::any_of(At(pod, "/status/containerStatuses"), [](const json& status) {
           return At(status, "/state/running").is_object() || At(status, "/state/terminated").is_object();
         });
}

ControllerState ReadControllers(const Reader& reader, const std::set<ObjectRef>& workloads,
                                const Nodes& nodes) {
  std::vector<std::string> down;
  for (const ObjectRef& ref : workloads) {
    const absl::StatusOr<std::string> why = WhyDown(reader, ref, nodes);
    // What cannot be read may be at work.
    if (!why.ok() || why->empty()) return {Controller::kRunning, ToString(ref)};
    if (down.size() < kWorkloadsNamed) down.push_back(fmt::format("{} cannot run: {}", ref, *why));
  }
  if (down.empty()) return {};
  return {Controller::kDown, fmt::to_string(fmt::join(down, "; "))};
}

}  // namespace belay::teardown
