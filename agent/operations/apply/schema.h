// Helm follows a values.schema.json's references to any file or address, with the rights of its process.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

namespace belay::operations {

// Whether a schema of the chart at `path` (an archive or a folder), or of a subchart, refers outside itself.
// InvalidArgument for an archive or a schema that Helm might read differently.
absl::StatusOr<bool> SchemaRefersOutside(const std::filesystem::path& path);

}  // namespace belay::operations
