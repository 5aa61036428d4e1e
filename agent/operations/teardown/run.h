// The steps of a running teardown, which are hooks and waves of deletes, and what they share.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include "agent/base/scheduler.h"
#include "agent/core/teardown.h"
#include "agent/operations/teardown/backend.h"

namespace belay::teardown {

// What a teardown needs, beyond the live cluster, to go on after a crash.
struct Progress {
  std::set<std::string> hooks_done;
  std::string hook_begun;            // Whatever now has this hook's name is this teardown's own run of it.
  std::vector<Sighting> hooks_made;  // Objects that were not there before.
  std::set<std::string> approved;    // The users' resources that the confirmed plan listed.
  std::vector<Sighting> data;        // And its data objects, with those that it found absent.
  bool removing = false;             // From here on, the release cannot be left as it was.
};

struct Run {
  Draft& draft;
  TeardownBackend& backend;
  operations::Execution& execution;
  Progress progress;
  const Reader& reader = draft.reader;
  const Terms& terms = draft.terms;
  const Clock::time_point deadline = Clock::now() + terms.timeout;
  std::set<ObjectRef> gone;

  // Makes `progress` durable.
  absl::Status Save() const;
  // Fails once it is stopped, or out of time.
  absl::Status MayStart(const std::string& step) const;
};

struct HookResult {
  HookOutcome outcome = HookOutcome::kSucceeded;
  std::string why;
  std::string logs;
};

// Follows one hook's Job or Pod to its end. Never gives kWaiting.
absl::StatusOr<HookResult> WatchHook(const Run& run, const LiveObject& hook, Clock::time_point deadline);

absl::Status RefuseUnrunnable(const std::string& event, const ObjectRef& hook, const std::string& why);

// Refuses a hook that a dry run shows to be invalid, whatever goes or runs before it.
absl::Status ValidateHooks(const Run& run, const std::string& event, const std::vector<DeleteHook>& hooks);

// Runs delete hooks as Helm does: in order, those that are not done yet. A REASON_HOOK_FAILED or
// REASON_HOOK_UNRUNNABLE refusal when one stops the teardown. However it ends, no Job or Pod of theirs is
// left.
absl::Status RunHooks(Run& run, const std::string& event, const std::vector<DeleteHook>& hooks);

// Deletes what this teardown's hooks added, except for data, and forgets that they ran.
absl::Status UndoHooks(Run& run);

// Whether the hook needs a node.
bool RunsPod(const DeleteHook& hook);

struct Blocked {
  LiveObject object;
  std::string why;
  bool abandoned = false;  // The teardown goes on without it.
  bool abandonable = false;
};

// Deletes one wave, and waits until its objects have gone or are shown to be blocked.
// Adds to `run.gone` as it goes, so that an error loses nothing.
absl::StatusOr<std::vector<Blocked>> RemoveWave(Run& run, const Wave& wave);

// Such as "finalizer example.com/x (set by operator)".
std::string NameFinalizers(const Found& found);

}  // namespace belay::teardown
