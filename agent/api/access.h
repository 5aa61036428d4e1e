// Finds out who a caller is, as the API server would.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "agent/operations/context.h"

namespace belay::api {

// What came with a call.
struct Presented {
  std::string authorization;    // The header.
  std::string certificate_pem;  // Already verified against the cluster's client CA.
  std::string impersonate_user;
  std::vector<std::string> impersonate_groups;
};

// Unauthenticated unless the cluster accepts the token or certificate.
absl::StatusOr<operations::Caller> Authenticate(const operations::Context& context,
                                                const Presented& presented);

}  // namespace belay::api
