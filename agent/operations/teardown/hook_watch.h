// Follows one hook's Job or Pod to its end.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>
#include <string>

#include "agent/core/teardown_waits.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"

namespace belay::teardown {

struct HookResult {
  HookOutcome outcome = HookOutcome::kSucceeded;
  std::string why;
  std::string logs;
};

// Never gives kWaiting.
absl::StatusOr<HookResult> WatchHook(const Reader& reader, const LiveObject& hook, Clock::time_point deadline,
                                     const std::stop_token& stop);

}  // namespace belay::teardown
