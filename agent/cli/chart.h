// Turns `apply`'s chart and values arguments into what the API takes. Files are read here, never by the
// agent.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <filesystem>

#include "agent/cli/options.h"
#include "belay/v1/action.pb.h"

namespace belay::cli {

inline constexpr std::size_t kMaxChartBytes = std::size_t{16} << 20;
inline constexpr int kMaxChartEntries = 20'000;
inline constexpr std::size_t kMaxValuesBytes = std::size_t{8} << 20;

// Where `helm repo add` and `helm registry login` keep what they were told.
struct HelmConfig {
  std::filesystem::path repositories;
  std::filesystem::path registries;
};

HelmConfig FindHelmConfig();

absl::StatusOr<v1::Chart> LoadChart(const ChartOptions& options, const HelmConfig& helm);

// Each file's bytes as they are. "-" is standard input.
absl::StatusOr<std::vector<std::string>> LoadValues(const std::vector<std::string>& files);

// KEY=FILE or KEY={FILE,FILE}, in one word of --set-file.
struct FileAssignment {
  std::string key;  // With its backslashes, which are for Helm.
  std::vector<std::string> files;
  bool list = false;
};

// By Helm's rules: commas separate assignments, and a backslash escapes.
absl::StatusOr<std::vector<FileAssignment>> ParseSetFile(std::string_view flag);

// Adds the assignments of one --set-file to `spec`, with the files' contents.
absl::Status LoadSetFile(const std::string& flag, v1::ApplySpec& spec);

}  // namespace belay::cli
