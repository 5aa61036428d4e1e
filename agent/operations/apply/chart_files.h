// The files of a chart, in its archive, with those of the archives inside that.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <filesystem>

#include "agent/base/files.h"
#include "agent/model/common.h"

namespace belay::operations {

struct ChartFile {
  std::string path;                // As if all were unpacked, such as "charts/db/values.yaml".
  std::vector<std::string> names;  // Every name, without folders, that a reader of tar files could give it.
  std::string_view bytes;
  bool is_subchart = false;  // It is a subchart's archive, whose files come next.
};

// InvalidArgument for an archive that is too large, or that Helm might read differently.
absl::Status ForEachChartFile(const std::filesystem::path& chart,
                              absl::FunctionRef<absl::Status(const ChartFile&)> visit);

struct ChartEntry {
  std::string_view path;
  std::string_view bytes;
};

// An archive that Helm reads as it would a folder of these files.
absl::StatusOr<MemoryFile> PackChart(std::vector<ChartEntry> files);

}  // namespace belay::operations
