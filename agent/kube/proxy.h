// Chooses a proxy from the environment as Go programs do, and so as kubectl does. libcurl and gRPC each have
// other rules: they read ALL_PROXY, prefer lower-case names, and match NO_PROXY differently.
#pragma once

#include "agent/model/common.h"

namespace belay::kube {

// Empty for a direct connection. An IPv6 `host` may be in brackets.
std::string ProxyFor(std::string_view scheme, std::string_view host, std::string_view port);

}  // namespace belay::kube
