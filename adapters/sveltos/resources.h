// The objects of one profile's policyRefs and kustomizationRefs make one release, which has no Helm records.
#pragma once

#include "adapters/sveltos/mirrors.h"
#include "agent/runtime/tracker.h"

namespace belay::adapters::sveltos {

// It relies on someone else to keep `mirrors` current.
std::unique_ptr<runtime::Tracker> MakeTracker(std::shared_ptr<const Mirrors> mirrors, kube::Client guarded);

}  // namespace belay::adapters::sveltos
