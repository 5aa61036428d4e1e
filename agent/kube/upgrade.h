// An HTTP upgrade, which libcurl leaves to its caller. For transport.cc only.
#pragma once

#include <absl/status/statusor.h>
#include <curl/curl.h>

#include <string>

#include "agent/base/descriptor.h"
#include "agent/kube/transport.h"

namespace belay::kube {

// Sends `head` on a CURLOPT_CONNECT_ONLY connection. After a 101 it copies bytes both ways until either side
// closes, and reports 200. Any other answer is returned as it is.
absl::StatusOr<Response> UpgradeAndRelay(CURL* connection, const std::string& head, const Descriptor& local);

}  // namespace belay::kube
