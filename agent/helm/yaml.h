// One YAML document, read within limits and with the habits of Kubernetes' reader. For this folder only.
#pragma once

#include <absl/status/statusor.h>

#include <deque>

#include "agent/base/json.h"
#include "agent/helm/manifest.h"

namespace belay::helm {

struct YamlNode {
  enum class Type : std::uint8_t { kNull, kScalar, kSequence, kMapping, kAlias };

  Type type = Type::kNull;
  bool typed = false;   // A scalar that may be a number or a boolean.
  bool binary = false;  // A scalar tagged !!binary.
  bool shared = false;  // It has an anchor, or lies within a node that has.
  std::uint32_t text_begin = 0;
  std::uint32_t text_size = 0;
  std::uint32_t position = 0;  // In characters of the source.
  // Indexes of nodes, where 0 is none. An alias's child is its target.
  std::uint32_t child = 0;
  std::uint32_t sibling = 0;
};

// No node that it hands out is an alias.
class YamlDocument {
 public:
  // Reads the first document of `source`, which must outlive the result.
  static absl::StatusOr<YamlDocument> Parse(std::string_view source, YamlBudget& budget);

  const YamlNode& root() const { return nodes_.front(); }
  // Empty unless `node` is a scalar.
  std::string_view Text(const YamlNode& node) const;
  // Follows merge keys. The last of equal keys wins, and an absent one gives a null node.
  const YamlNode& Find(const YamlNode& mapping, std::string_view key) const;
  void ForEachElement(const YamlNode& sequence, const std::function<void(const YamlNode&)>& visit) const;
  // The scalars at or below `node`, but for keys.
  void ForEachValue(const YamlNode& node, const std::function<void(std::string_view)>& visit) const;
  // The bytes of the source that spell just this scalar, without quotes, unless it is shared or escaped.
  std::optional<std::string_view> Spelling(const YamlNode& scalar) const;
  // Unless `typed`, scalars are as in ParseSettings.
  json ToJson(const YamlNode& node, bool typed = true) const;

 private:
  class Builder;
  using MemberVisitor = std::function<void(const YamlNode& key, const YamlNode& value)>;

  const YamlNode& Resolve(std::uint32_t index) const;
  void ForEachMember(const YamlNode& mapping, const MemberVisitor& visit) const;

  std::string_view source_;
  std::deque<YamlNode> nodes_;
  std::string texts_;
};

}  // namespace belay::helm
