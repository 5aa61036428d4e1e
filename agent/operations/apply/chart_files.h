// The files of a chart, in a folder or an archive, with those of the archives inside it.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <filesystem>

#include "agent/model/common.h"

namespace belay::operations {

struct ChartFile {
  std::string path;                // As if all were unpacked, such as "charts/db/values.yaml".
  std::vector<std::string> names;  // Every name, without folders, that a reader of tar files could give it.
  std::string_view bytes;
};

// InvalidArgument for an archive that is too large, or that Helm might read differently.
absl::Status ForEachChartFile(const std::filesystem::path& chart,
                              absl::FunctionRef<absl::Status(const ChartFile&)> visit);

}  // namespace belay::operations
