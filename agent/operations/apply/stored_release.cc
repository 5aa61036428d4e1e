#include "agent/operations/apply/stored_release.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include "agent/base/status.h"
#include "agent/helm/manifest.h"
#include "agent/helm/rendered.h"
#include "agent/kube/object.h"
#include "agent/operations/apply/chart_files.h"

namespace belay::operations {
namespace {

json ParsedYaml(std::string_view text) {
  json value = helm::ParseSettings(text).value_or(json());
  return value.is_object() ? value : json::object();
}

// Helm stores no file of a subchart, but it merges the values of those that are enabled into the chart's.
class StoredChart {
 public:
  explicit StoredChart(std::string_view rendered) : rendered_(rendered) {}

  absl::Status Add(const ChartFile& file) {
    const std::string& path = file.path;
    const auto encoded = [&] { return absl::Base64Escape({file.bytes.data(), file.bytes.size()}); };
    if (path.find(".tgz/") != std::string::npos) return absl::OkStatus();
    BELAY_RETURN_IF_ERROR(Charge(file));
    if (path == "values.yaml" || path.starts_with("charts/")) {
      AddValues(path, file.bytes);
    } else if (path == "Chart.yaml" || path == "Chart.lock") {
      chart_[path == "Chart.yaml" ? "metadata" : "lock"] = ParsedYaml(file.bytes);
    } else if (path == "values.schema.json") {
      chart_["schema"] = encoded();
    } else {
      chart_[path.starts_with("templates/") ? "templates" : "files"].push_back(
          {{"name", path}, {"data", encoded()}});
    }
    return absl::OkStatus();
  }

  json Finish() && {
    for (const auto& [depth, values] : values_) chart_["values"].merge_patch(values);
    return std::move(chart_);
  }

 private:
  absl::Status Charge(const ChartFile& file) {
    const std::string& path = file.path;
    if (path == "values.yaml" || path.ends_with("/values.yaml") || path == "Chart.yaml" ||
        path == "Chart.lock")
      BELAY_RETURN_IF_ERROR(
          WithContext(helm::MeasureYaml(file.bytes, parsed_), "the chart's defaults are too large"));
    constexpr std::size_t kEntryBytes = 256;
    if (!path.starts_with("charts/")) copied_ += kEntryBytes + path.size() + file.bytes.size();
    if (copied_ <= helm::kMaxRenderedTextBytes) return absl::OkStatus();
    return InvalidArgument("Helm's record would hold more than {} MiB of the chart's files",
                           helm::kMaxRenderedTextBytes >> 20);
  }

  void AddValues(const std::string& path, std::string_view text) {
    // charts/NAME/charts/NAME/values.yaml, to any depth.
    const std::vector<std::string> parts = absl::StrSplit(path, '/');
    if (parts.back() != "values.yaml" || parts.size() % 2 == 0) return;
    // A subchart that rendered nothing is taken to be disabled.
    const std::string folder = path.substr(0, path.size() - parts.back().size());
    if (!folder.empty() && rendered_.find("/" + folder) == std::string_view::npos) return;
    json values = ParsedYaml(text);
    for (std::size_t end = parts.size() - 1; end > 0; end -= 2) {
      if (parts[end - 2] != "charts") return;
      values = json::object({{parts[end - 1], std::move(values)}});
    }
    values_.emplace(parts.size(), std::move(values));
  }

  const std::string_view rendered_;
  helm::YamlBudget parsed_ = helm::RenderedBudget();
  std::size_t copied_ = 0;
  json chart_ = json::object();
  std::multimap<std::size_t, json, std::greater<>> values_;  // Deepest first, since a parent's win.
};

}  // namespace

absl::StatusOr<json> StoredRelease(const std::filesystem::path& path, std::string_view rendered) {
  StoredChart chart(rendered);
  BELAY_RETURN_IF_ERROR(ForEachChartFile(path, [&](const ChartFile& file) { return chart.Add(file); }));
  std::string manifest;
  json hooks = json::array();
  for (const std::string_view document : helm::SplitManifest(rendered)) {
    BELAY_ASSIGN_OR_RETURN(const std::vector<json> objects, helm::DocumentToJson(document));
    const auto events = objects.size() == 1 ? kube::ToLiveObject(objects.front(), {}).hook_events
                                            : std::vector<std::string>();
    if (events.empty()) {
      manifest += fmt::format("---\n{}\n", document);
    } else {
      hooks.push_back({{"name", Text(objects.front(), "/metadata/name")},
                       {"kind", Text(objects.front(), "/kind")},
                       {"manifest", document},
                       {"events", events}});
    }
  }
  return json{{"chart", std::move(chart).Finish()}, {"manifest", manifest}, {"hooks", hooks}};
}

}  // namespace belay::operations
