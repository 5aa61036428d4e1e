// Carries out core::PlanRecovery: it changes Helm's records and delete hooks' Jobs, and nothing else.
#pragma once

#include "agent/operations/action.h"
#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

// Its plan has no steps for a sound release, and REASON_RELEASE_STUCK for one that it cannot free yet.
std::unique_ptr<Action> MakeRecover(Context& context, const Caller& caller, ReleaseKey key,
                                    const v1::WriterEvidence& writer);

}  // namespace belay::operations
