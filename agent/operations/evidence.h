// Gathers from the cluster what decide::PlanRecovery weighs.
#pragma once

#include <absl/status/statusor.h>

#include "agent/decide/recover.h"
#include "agent/kube/client.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

absl::StatusOr<decide::Evidence> GatherEvidence(const kube::Client& client, const Catalog& catalog,
                                                const Standing& standing, const v1::WriterEvidence& writer);

}  // namespace belay::operations
