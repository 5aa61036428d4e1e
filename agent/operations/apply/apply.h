// Installs, upgrades and rolls back with the Helm program. No path through here uninstalls.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

std::unique_ptr<Action> MakeApply(Context& context, const Caller& caller, ReleaseKey key,
                                  const v1::ApplySpec& spec);
std::unique_ptr<Action> MakeRollback(Context& context, const Caller& caller, ReleaseKey key,
                                     const v1::RollbackSpec& spec);

// After a crash, unlocks the revision that the operation's own Helm left pending. Null if Helm never started.
std::unique_ptr<Action> MakeHelmSequel(Context& context, const Caller& caller, ReleaseKey key,
                                       const json& checkpoint);

// Compares the journal's copies of two revisions.
absl::StatusOr<v1::DiffRevisionsResponse> DiffRevisions(Context& context, const Caller& caller,
                                                        const v1::DiffRevisionsRequest& request);

}  // namespace belay::operations
