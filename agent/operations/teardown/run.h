// The steps of a running teardown, which are hooks and waves of deletes, and what they share.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <functional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "agent/base/scheduler.h"
#include "agent/core/teardown_waits.h"
#include "agent/model/policy.h"
#include "agent/model/teardown.h"
#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "agent/operations/teardown/reader.h"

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

struct HookResult {
  HookOutcome outcome = HookOutcome::kSucceeded;
  std::string why;
  std::string logs;
};

// Follows one hook's Job or Pod to its end. Never gives kWaiting.
absl::StatusOr<HookResult> WatchHook(const Reader& reader, const LiveObject& hook, Clock::time_point deadline,
                                     const std::stop_token& stop);

// Runs delete hooks as Helm does: in order, those that are not done yet. A REASON_HOOK_FAILED or
// REASON_HOOK_UNRUNNABLE refusal when one stops the teardown. However it ends, no Job or Pod of theirs is
// left.
absl::Status RunHooks(const Run& run, const Reader& reader, const std::string& event,
                      const std::vector<DeleteHook>& hooks);

// Deletes what this teardown's hooks added, except for data, and forgets that they ran.
absl::Status UndoHooks(const Run& run, const Reader& reader);

// Whether the hook needs a node.
bool RunsPod(const DeleteHook& hook);

struct Blocked {
  LiveObject object;
  std::string why;
  bool abandoned = false;  // The teardown goes on without it.
  bool abandonable = false;
};

struct WaveResult {
  std::vector<ObjectRef> gone;
  std::vector<Blocked> blocked;
};

// Deletes one wave, and waits until its objects have gone or are shown to be blocked.
// Adds to `result` as it goes, so that an error loses nothing.
absl::Status RemoveWave(const Run& run, const Reader& reader, const Plan& plan, const Wave& wave,
                        WaveResult& result);

// Such as "finalizer example.com/x (set by operator)".
std::string NameFinalizers(const Found& found);

}  // namespace belay::teardown
