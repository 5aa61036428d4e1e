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

bool IsPlainScalar(const YAML::Node& node) { return node.Tag() == "?"; }

void ChargeNode(const YAML::Node& node, std::size_t& expanded_bytes) {
  expanded_bytes += kBytesPerNode + node.Scalar().size();
  if (expanded_bytes > kMaxExpandedBytes) {
    throw YAML::Exception(node.Mark(),
                          fmt::format("expands past the limit of {} MiB", kMaxExpandedBytes >> 20));
  }
}

// Throws YAML::Exception, as the parser does. The limits end alias cycles and alias bombs.
json ConvertNode(const YAML::Node& node, int depth, bool typed, std::size_t& expanded_bytes) {
  if (depth > kMaxDepth) {
    throw YAML::Exception(node.Mark(), fmt::format("nested deeper than the limit of {}", kMaxDepth));
  }
  ChargeNode(node, expanded_bytes);
  if (node.IsScalar()) {
    const json value = typed && IsPlainScalar(node) ? json::parse(node.Scalar(), nullptr, false) : json();
    return value.is_boolean() || value.is_number() ? value : json(node.Scalar());
  }
  if (node.IsSequence()) {
    json items = json::array();
    for (const YAML::Node& item : node) items.push_back(ConvertNode(item, depth + 1, typed, expanded_bytes));
    return items;
  }
  if (!node.IsMap()) return nullptr;
  json map = json::object();
  for (const auto& entry : node) {
    ChargeNode(entry.first, expanded_bytes);
    const std::string& key = entry.first.Scalar();
    json value = ConvertNode(entry.second, depth + 1, typed || key == "extension", expanded_bytes);
    if (key != "<<" || !IsPlainScalar(entry.first)) {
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

}  // namespace

absl::StatusOr<json> ParseKubeconfigYaml(std::string_view text) {
  std::string document(text);
  // yaml-cpp lets the end of the input close a quote, but not a document marker.
  const bool utf16 = text.find('\0') != std::string_view::npos;
  if (!utf16) document += "\n---\n";
  try {
    std::size_t expanded_bytes = 0;
    return ConvertNode(YAML::Load(document), 0, false, expanded_bytes);
  } catch (const YAML::Exception& error) {
    const bool unclosed = error.msg == YAML::ErrorMsg::DOC_IN_SCALAR;
    return InvalidArgument("invalid YAML at line {}: {}", error.mark.line + 1,
                           unclosed ? "a quote is never closed" : error.msg);
  }
}

}  // namespace belay::kube
