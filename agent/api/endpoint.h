// How a client finds the cluster's agent and talks to it.
#pragma once

#include "agent/model/common.h"

namespace belay::api {

// On the Lease kLeaseName.
inline constexpr const char* kAddressAnnotation = "belay.dev/grpc-address";
inline constexpr const char* kCaAnnotation = "belay.dev/ca-bundle";
// NAMESPACE/NAME of a Service whose port "metrics" upgrades kTunnelPath to a connection to the API.
inline constexpr const char* kTunnelAnnotation = "belay.dev/tunnel";
inline constexpr const char* kTunnelPath = "/tunnel";

// Present while the agent is in audit mode.
inline constexpr const char* kAuditAnnotation = "belay.dev/audit";

// Every agent's certificate has this name, whatever address reaches it.
inline constexpr const char* kServerName = "belay.belay-system.svc";

// Request metadata, which works as in the Kubernetes API.
inline constexpr const char* kImpersonateUser = "impersonate-user";
inline constexpr const char* kImpersonateGroup = "impersonate-group";
// With any value: the agent acts with the caller's own token, in place of impersonating the caller.
inline constexpr const char* kLendToken = "belay-lend-token";
// The trailer that names a v1::Reason.
inline constexpr const char* kReasonTrailer = "belay-reason";

inline constexpr int kMaxMessageBytes = 32 << 20;

}  // namespace belay::api
