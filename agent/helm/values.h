// A record's values, as `helm get values` computes and prints them. Each text may hold secrets.
#pragma once

#include <absl/status/statusor.h>

#include "agent/helm/secret.h"

namespace belay::helm {

// What the user supplied, as a JSON object or "null".
absl::StatusOr<std::string> SuppliedValues(const Secret& secret);
// Those over the chart's defaults, by the rules of the Helm that wrote the record, as a JSON object.
absl::StatusOr<std::string> ComputedValues(const Secret& secret);

// These take one of the texts above, and give Helm's bytes for it.
absl::StatusOr<std::string> PrintValuesAsYaml(std::string_view values);
absl::StatusOr<std::string> PrintValuesAsJson(std::string_view values);

}  // namespace belay::helm
