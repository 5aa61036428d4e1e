// What reading a record needs from the manifest reader. For this folder only.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "agent/helm/yaml.h"
#include "agent/model/record.h"

namespace belay::helm {

enum class Schemas : std::uint8_t {
  kCheck,
  kSkip,  // A CRD's spec may go unread, and so unchecked.
};

// Like IndexManifest, but keeps objects without a name: a hook may have a generateName instead.
absl::StatusOr<std::vector<ManifestObject>> IndexObjects(std::string_view manifest,
                                                         std::string_view default_ns, YamlBudget& budget,
                                                         Schemas schemas = Schemas::kCheck);

inline bool IsUnnamed(const ManifestObject& object) { return object.ref.name.empty(); }

}  // namespace belay::helm
