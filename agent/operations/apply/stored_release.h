// What Helm would store for a render, for when it cannot be asked: `helm template` prints no record.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "agent/base/json.h"

namespace belay::operations {

// The members "chart", "manifest" and "hooks" of a record, from the chart at `path` and the templates that
// `helm template` printed. It lacks a few small things, such as the notes.
absl::StatusOr<json> StoredRelease(const std::filesystem::path& path, std::string_view rendered);

}  // namespace belay::operations
