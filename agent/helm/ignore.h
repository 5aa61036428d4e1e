// The rules of a chart's .helmignore.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "agent/model/common.h"

namespace belay::helm {

struct IgnoreRule {
  std::string glob;
  bool whole_path = false;
  bool folders_only = false;
  bool negated = false;
};

// With the rules that apply to every chart.
absl::StatusOr<std::vector<IgnoreRule>> ParseIgnoreRules(const std::string& text);

// Judges this path within the chart alone, and not the folders that it is in.
bool IsIgnored(const std::vector<IgnoreRule>& rules, const std::filesystem::path& path, bool folder);

}  // namespace belay::helm
