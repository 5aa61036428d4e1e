// A Secret's payload as JSON, and back. For this folder only.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "agent/helm/json.h"
#include "agent/helm/secret.h"

namespace belay::helm {

// Refuses a record that is empty, corrupt, too large or forged. Does not read its manifests.
absl::StatusOr<JsonDocument> OpenPayload(const Secret& secret);

std::string Gzip(std::string_view text);

}  // namespace belay::helm
