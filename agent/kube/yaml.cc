#include "agent/kube/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <cstddef>
#include <string>

#include "agent/base/status.h"

namespace belay::kube {
namespace {

using nlohmann::json;

constexpr int kMaxDepth = 64;
constexpr std::size_t kMaxExpandedBytes = std::size_t{32} << 20;
constexpr std::size_t kBytesPerNode = 64;

// Throws YAML::Exception, as the parser does. The limits end alias cycles and alias bombs.
class Converter {
 public:
  json Convert(const YAML::Node& node, int depth, bool typed) {
    if (depth > kMaxDepth) {
      throw YAML::Exception(node.Mark(), fmt::format("nested deeper than the limit of {}", kMaxDepth));
    }
    Charge(node);
    if (node.IsMap()) return ConvertMap(node, depth, typed);
    if (node.IsScalar()) return ConvertScalar(node, typed);
    if (!node.IsSequence()) return nullptr;
    json items = json::array();
    for (const YAML::Node& item : node) items.push_back(Convert(item, depth + 1, typed));
    return items;
  }

 private:
  void Charge(const YAML::Node& node) {
    expanded_bytes_ += kBytesPerNode + node.Scalar().size();
    if (expanded_bytes_ > kMaxExpandedBytes) {
      throw YAML::Exception(node.Mark(),
                            fmt::format("expands past the limit of {} MiB", kMaxExpandedBytes >> 20));
    }
  }

  static bool IsPlain(const YAML::Node& node) { return node.Tag() == "?"; }

  static json ConvertScalar(const YAML::Node& node, bool typed) {
    if (typed && IsPlain(node)) {
      json value = json::parse(node.Scalar(), nullptr, false);
      if (value.is_boolean() || value.is_number()) return value;
    }
    return node.Scalar();
  }

  json ConvertMap(const YAML::Node& node, int depth, bool typed) {
    json map = json::object();
    for (const auto& entry : node) {
      Charge(entry.first);
      const std::string& key = entry.first.Scalar();
      json value = Convert(entry.second, depth + 1, typed || key == "extension");
      if (key != "<<" || !IsPlain(entry.first)) {
        map[key] = std::move(value);
        continue;
      }
      if (!value.is_array()) value = json::array({std::move(value)});
      for (const json& source : value) {
        if (!source.is_object()) throw YAML::Exception(entry.first.Mark(), "a merge key (<<) needs a map");
        map.insert(source.begin(), source.end());
      }
    }
    return map;
  }

  std::size_t expanded_bytes_ = 0;
};

}  // namespace

absl::StatusOr<json> ParseKubeconfigYaml(std::string_view text) {
  std::string document(text);
  // yaml-cpp lets the end of the input close a quote, but not a document marker.
  const bool utf16 = text.find('\0') != std::string_view::npos;
  if (!utf16) document += "\n---\n";
  try {
    return Converter().Convert(YAML::Load(document), 0, false);
  } catch (const YAML::Exception& error) {
    const bool unclosed = error.msg == YAML::ErrorMsg::DOC_IN_SCALAR;
    return InvalidArgument("invalid YAML at line {}: {}", error.mark.line + 1,
                           unclosed ? "a quote is never closed" : error.msg);
  }
}

}  // namespace belay::kube
