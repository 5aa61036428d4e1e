// Reads, decides and writes again when someone else's write has come between.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

namespace belay::kube {

// `attempt` must read the object afresh and write with its resourceVersion, which gives Aborted on a
// conflict. Returns the last attempt's status.
inline absl::Status RetryOnConflict(absl::FunctionRef<absl::Status()> attempt) {
  constexpr int kMaxAttempts = 10;
  absl::Status status = attempt();
  for (int made = 1; made < kMaxAttempts && absl::IsAborted(status); ++made) status = attempt();
  return status;
}

}  // namespace belay::kube
