// Reads and stops the Jobs and Pods that Helm's hooks leave in the cluster.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>

#include "agent/kube/client.h"
#include "agent/model/recovery_plan.h"

namespace belay::operations {

// `ref` is a Job or a Pod. Empty when it does not exist, or is no hook.
absl::StatusOr<std::optional<HookRun>> ReadHookRun(const kube::Client& client, const ObjectRef& ref);

// The end of each of its containers' logs, of a few kilobytes in all.
std::string ReadHookLogs(const kube::Client& client, const LiveObject& job);

absl::Status SuspendJob(const kube::Client& client, const HookRun& job);

// Makes the Job fail without starting a Pod, and waits for that. False when no Job controller answered.
absl::StatusOr<bool> FailJob(const kube::Client& client, const HookRun& job, const std::stop_token& stop);

absl::Status DeleteJob(const kube::Client& client, const LiveObject& job);

}  // namespace belay::operations
