// Installs, upgrades and rolls back with the Helm program. No path through here uninstalls.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

// Planning it takes a large chart out of `spec`, which therefore serves one plan and must not be a const
// object.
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

// From the journal's copy of a revision, with the rights that reading the release's history takes.
absl::StatusOr<v1::GetValuesResponse> GetValues(Context& context, const Caller& caller,
                                                const v1::GetValuesRequest& request);
absl::StatusOr<v1::GetManifestResponse> GetManifest(Context& context, const Caller& caller,
                                                    const v1::GetManifestRequest& request);

}  // namespace belay::operations
