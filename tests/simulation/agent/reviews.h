// How the API server's request reaches the agent.
#pragma once

#include "agent/admission/webhook.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/world.h"

namespace belay::simulation {

using OnVerdict = std::function<void(Verdict)>;

// An AdmissionReview, to the agent's webhook.
void ReviewAsJson(const Cluster& cluster, const Admission& request, Milliseconds timeout,
                  admission::Webhook& webhook, OnVerdict on_verdict);
// What the webhook would make of that, to the inventory.
void ReviewAsValues(const Cluster& cluster, const Admission& request, Milliseconds timeout,
                    runtime::Inventory& inventory, const admission::BeforeDeletion& before_deletion,
                    OnVerdict on_verdict);

}  // namespace belay::simulation
