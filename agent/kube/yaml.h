// Reads a kubeconfig's YAML as kubectl does.
#pragma once

#include <absl/status/statusor.h>

#include <nlohmann/json.hpp>
#include <string_view>

namespace belay::kube {

// The first document, with aliases and merge keys resolved; the last of duplicate keys wins. Scalars stay
// strings, except below an "extension" key, whose reader is another program.
absl::StatusOr<nlohmann::json> ParseKubeconfigYaml(std::string_view text);

}  // namespace belay::kube
