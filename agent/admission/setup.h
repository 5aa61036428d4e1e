// Creates what the guard stands on, and tests the guard through the API server.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>

#include "agent/admission/manifests.h"
#include "agent/kube/client.h"

namespace belay::admission {

// Creates belay-system if need be. Returns the ownerReferences that name it, or the ClusterRole if one is
// given.
absl::StatusOr<json> EnsureOwner(const kube::Client& client, const std::string& cluster_role);

// Applies belay's CRDs, and returns once they are served.
absl::Status InstallCrds(const kube::Client& client, const std::stop_token& stop);

// Lets every authenticated user read this Lease of belay-system, which says where the agent is.
absl::Status ShareLease(const kube::Client& client, const Placement& placement, const std::string& lease);

// A Role of belay-system with this one rule, bound to every authenticated user.
absl::Status GrantToEveryone(const kube::Client& client, const json& owner_references,
                             const std::string& name, const json& rule);

// Each makes a dry-run request that its layer refuses. They return the version that the refusal names, or
// nothing when the request passed.
absl::StatusOr<std::optional<std::string>> ProbePolicy(const kube::Client& client);
absl::StatusOr<std::optional<std::string>> ProbeWebhook(const kube::Client& client);

// What the webhook answers ProbeWebhook with.
std::string WebhookProbeRefusal(const std::string& digest);

}  // namespace belay::admission
