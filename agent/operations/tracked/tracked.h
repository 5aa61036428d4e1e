// The actions on releases that have no Helm records. Each refers to its context, caller and request.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "agent/model/teardown.h"
#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "agent/operations/teardown/backend.h"
#include "agent/runtime/tracker.h"
#include "belay/v1/service.pb.h"

namespace belay::operations {

// Asks the engine about a name that belay does not know yet.
bool IsTracked(Context& context, const ReleaseKey& key);

absl::StatusOr<std::unique_ptr<Action>> MakeTrackedAction(Context& context, const Caller& caller,
                                                          const ReleaseKey& key,
                                                          const v1::PlanRequest& request);

std::unique_ptr<teardown::TeardownBackend> MakeTrackedBackend(const teardown::Deletion& deletion);

// These two stand in for the right to read Secrets; see DeleteSpec.from_hook and RenderSpec.
absl::Status RequireOwnAccount(Context& context, const Caller& caller, const ReleaseKey& key);
absl::StatusOr<std::unique_ptr<Action>> MakeRenderCheck(Context& context, const Caller& caller,
                                                        const ReleaseKey& key, const v1::RenderSpec& spec);

// The rest reads live objects, for this folder only.

// Of a part that no longer exists. No object has it.
inline constexpr const char* kGoneUid = "gone";

// Adds to `plan` the data objects that the engine would prune if `next` were all that it listed, and a
// refusal unless someone has permitted that.
absl::Status CheckDrops(Context& context, const ReleaseSnapshot& snapshot, const std::vector<ObjectRef>& next,
                        v1::Plan& plan);

// The parts are the listed objects that bear the release's marks, each by UID. Without `with_crds` it leaves
// CRDs out, which no mark ties to it. What needs confirming in the engine is kept unless `confirmed`.
absl::StatusOr<teardown::Composition> ComposeTracked(Context& context, const Caller& caller,
                                                     const Release& release, bool with_crds, bool confirmed);

// What the engine is still waiting for before it deletes, other than belay's own hook. Empty when nothing.
absl::StatusOr<std::string> AwaitedByEngine(Context& context, const Release& release);

}  // namespace belay::operations
