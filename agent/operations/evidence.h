// Gathers from the cluster what core::PlanRecovery weighs.
#pragma once

#include <absl/status/statusor.h>

#include "agent/core/recover.h"
#include "agent/kube/client.h"
#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

absl::StatusOr<core::Evidence> GatherEvidence(const Context& context, const kube::Client& client,
                                              const ReleaseSnapshot& snapshot,
                                              const v1::WriterEvidence& writer);

}  // namespace belay::operations
