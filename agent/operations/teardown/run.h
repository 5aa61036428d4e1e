// What the parts of a running teardown share.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "agent/base/scheduler.h"
#include "agent/model/policy.h"
#include "agent/model/teardown.h"
#include "agent/operations/action.h"
#include "agent/operations/context.h"

namespace belay::teardown {

// The request's flags and the policies' settings together.
struct Terms {
  Options options;
  TeardownSettings settings;
  bool skip_unrunnable_hooks = false;
  bool abandon_blocked = false;
  Seconds timeout{};
};

// What a teardown needs, beyond the live cluster, to go on after a crash.
struct Progress {
  std::set<std::string> hooks_done;
  std::string hook_begun;            // Whatever now has this hook's name is this teardown's own run of it.
  std::vector<Sighting> hooks_made;  // Objects that were not there before.
  std::set<std::string> approved;    // The users' resources that the confirmed plan listed.
  std::vector<Sighting> data;        // And its data objects.
  bool removing = false;             // From here on, the release cannot be left as it was.
};

struct Run {
  operations::Context& context;
  const operations::Caller& caller;
  operations::Execution& execution;
  const ReleaseKey& release;
  const Terms& terms;
  Clock::time_point deadline;
  Progress& progress;
  std::function<absl::Status()> save;     // Makes `progress` durable.
  std::function<absl::Status()> confirm;  // As in TeardownBackend.
};

}  // namespace belay::teardown
