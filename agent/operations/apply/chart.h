// Brings a chart into Helm's private folder, once, so that a plan and its run read the same bytes.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <filesystem>
#include <string>

#include "agent/operations/apply/helm_program.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

inline constexpr std::size_t kMaxChartBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMaxChartFiles = 10'000;

// The chart's path within the folder: an archive or a folder.
absl::StatusOr<std::string> FetchChart(HelmProgram& helm, const v1::Chart& chart);

// Helm follows a values.schema.json's references to any file or address, with the rights of its process.
// Whether a schema of the chart at `path` (an archive or a folder), or of a subchart, refers outside itself.
// InvalidArgument for an archive or a schema that Helm might read differently.
absl::StatusOr<bool> SchemaRefersOutside(const std::filesystem::path& path);

}  // namespace belay::operations
