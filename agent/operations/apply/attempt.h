// What surrounds a run of Helm that changes a release: mending before it, and unlocking after it.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <google/protobuf/duration.pb.h>
#include <set>

#include "agent/operations/action.h"
#include "agent/operations/apply/helm_program.h"
#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

// Adds the recovery that Helm needs first to `plan`, or a refusal. Null when there is none to run; otherwise
// `snapshot` then has the release as the recovery will leave it.
absl::StatusOr<std::unique_ptr<Action>> PlanMending(Context& context, const Caller& caller,
                                                    ReleaseSnapshot& snapshot,
                                                    const v1::WriterEvidence& writer, v1::Plan& plan);

// Runs `mending` as a part of `execution`, which keeps its own result and checkpoint. A refusal when the plan
// that is then made removes an object that `agreed` did not, or is refused.
absl::Status Mend(Context& context, const Caller& caller, const ReleaseKey& key, Action& mending,
                  Execution& execution, const v1::Plan& agreed,
                  absl::FunctionRef<absl::Status(const ReleaseSnapshot&, v1::Plan&)> plan_again);

absl::StatusOr<std::vector<std::string>> WaitFlags(bool wait, const google::protobuf::Duration& timeout);

struct Outcome {
  absl::Status status;
  int revision = 0;  // The one that Helm made, or 0.
};

// Objects that an engine applied on the server's side under a field manager of its own.
struct EngineFields {
  std::string manager;
  std::set<ObjectRef> objects;
};

// Runs an upgrade or, with `rollback_to`, a rollback; sets the result. However Helm ends, its revision is not
// left pending unless a hook is still running.
Outcome RunAttempt(Context& context, const Caller& caller, const ReleaseKey& key, const HelmProgram& helm,
                   HelmCall call, Execution& execution, int rollback_to = 0, const EngineFields& fields = {});

}  // namespace belay::operations
