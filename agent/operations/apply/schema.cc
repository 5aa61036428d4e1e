// Finds the references of a chart's values.schema.json files, wherever Helm would find such a file.
#include "agent/base/json.h"
#include "agent/base/status.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/chart_files.h"
#include "agent/operations/apply/helm_program.h"

namespace belay::operations {
namespace {

// The parser keeps a few words for each level.
constexpr int kMaxSchemaDepth = 10'000;

class Scanner {
 public:
  bool refers_outside() const { return refers_outside_; }

  absl::Status Schema(std::string_view text) {
    if (text.empty()) return absl::OkStatus();
    BELAY_RETURN_IF_ERROR(
        WithContext(CheckJsonShape(text, kMaxSchemaDepth), "a values.schema.json of the chart"));
    // The callback sees every member, also one that a later duplicate replaces.
    std::string key;
    const auto visit = [&](int /*depth*/, json::parse_event_t event, const json& parsed) {
      if (event == json::parse_event_t::value && parsed.is_string()) Member(key, parsed);
      key = event == json::parse_event_t::key ? parsed.get<std::string>() : "";
      // Nothing is kept: the parser searches a list each time that an object in it ends.
      return event == json::parse_event_t::key || event == json::parse_event_t::object_start ||
             event == json::parse_event_t::array_start;
    };
    if (json::parse(text, visit, /*allow_exceptions=*/false).is_discarded())
      return InvalidArgument("a values.schema.json of the chart is not JSON");
    return absl::OkStatus();
  }

 private:
  void Member(const std::string& key, const std::string& value) {
    if (key == "$ref" || key == "$dynamicRef" || key == "$recursiveRef") {
      refers_outside_ = refers_outside_ || !value.starts_with('#');
    } else if (key == "$schema") {
      refers_outside_ = refers_outside_ || !(value.starts_with("http://json-schema.org/") ||
                                             value.starts_with("https://json-schema.org/"));
    }
  }

  bool refers_outside_ = false;
};

}  // namespace

absl::StatusOr<bool> SchemaRefersOutside(const std::filesystem::path& path) {
  Scanner scanner;
  BELAY_RETURN_IF_ERROR(ForEachChartFile(path, [&](const ChartFile& file) {
    return Contains(file.names, "values.schema.json") ? scanner.Schema(file.bytes) : absl::OkStatus();
  }));
  return scanner.refers_outside();
}

}  // namespace belay::operations
