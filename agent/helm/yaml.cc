#include "agent/helm/yaml.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <charconv>
#include <cmath>

#include "agent/base/status.h"
#include "agent/base/text.h"

namespace belay::helm {
namespace {

using NodeType = YamlNode::Type;

constexpr auto kTrue = std::to_array<std::string_view>(
    {"y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"});
constexpr auto kFalse = std::to_array<std::string_view>(
    {"n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"});

template <typename Number, typename... Base>
std::optional<Number> ParseAll(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<std::uint64_t> ParseMagnitude(std::string_view digits) {
  if (digits.starts_with("0x")) return ParseAll<std::uint64_t>(digits.substr(2), 16);
  if (digits.starts_with("0o")) return ParseAll<std::uint64_t>(digits.substr(2), 8);
  if (digits.starts_with("0b")) return ParseAll<std::uint64_t>(digits.substr(2), 2);
  return ParseAll<std::uint64_t>(digits, digits.starts_with('0') ? 8 : 10);
}

// Null when `text` is not a number.
json ParseNumber(std::string_view text) {
  if (text.find_first_of("+-.0123456789") != 0) return nullptr;
  std::string digits = absl::AsciiStrToLower(std::string(text));
  std::erase(digits, '_');
  const bool negative = digits.starts_with('-');
  if (negative || digits.starts_with('+')) digits.erase(0, 1);
  if (digits.find_first_of(".0123456789") != 0) return nullptr;
  if (const auto magnitude = ParseMagnitude(digits)) {
    if (!negative) return *magnitude;
    if (*magnitude <= std::uint64_t{1} << 63) return static_cast<std::int64_t>(-*magnitude);
  }
  const auto real = ParseAll<double>(digits);
  if (!real) return nullptr;
  const double value = negative ? -*real : *real;
  // Go writes a whole float without a fraction, so that 1e3 is good for an integer field.
  constexpr double kExactIntegers = 0x1p53;
  if (*real < kExactIntegers && std::trunc(value) == value) return static_cast<std::int64_t>(value);
  return value;
}

json ScalarToJson(const YamlNode& node, std::string_view text) {
  if (std::string bytes; node.binary && absl::Base64Unescape(std::string(text), &bytes)) return bytes;
  if (!node.typed) return text;
  if (std::ranges::count(kTrue, text) > 0) return true;
  if (std::ranges::count(kFalse, text) > 0) return false;
  json number = ParseNumber(text);
  if (number.is_null()) return text;
  return number;
}

// A YAML reader looks only 1,024 characters ahead for a key's colon, unless a "?" announces the key.
// `text` is JSON with one member a line.
std::string AnnounceLongKeys(const std::string& text) {
  constexpr std::size_t kLongKey = 1000;
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  for (std::string& line : lines) {
    const std::size_t open = line.find('"');
    if (open == std::string::npos) continue;
    std::size_t close = open + 1;
    while (line[close] != '"') close += line[close] == '\\' ? 2 : 1;
    if (close - open > kLongKey && line[close + 1] == ':') line.insert(open, "? ");
  }
  return absl::StrJoin(lines, "\n");
}

}  // namespace

const YamlNode& YamlDocument::Resolve(std::uint32_t index) const {
  const YamlNode& node = nodes_[index];
  return node.type == NodeType::kAlias ? nodes_[node.child] : node;
}

std::string_view YamlDocument::Text(const YamlNode& node) const {
  return node.type == NodeType::kScalar ? std::string_view(texts_).substr(node.text_begin, node.text_size)
                                        : "";
}

void YamlDocument::ForEachElement(const YamlNode& sequence,
                                  const std::function<void(const YamlNode&)>& visit) const {
  if (sequence.type != NodeType::kSequence) return;
  for (std::uint32_t index = sequence.child; index != 0; index = nodes_[index].sibling) visit(Resolve(index));
}

// A later visit overrides an earlier one. As in Kubernetes, a merge also overrides the keys before it.
void YamlDocument::ForEachMember(const YamlNode& mapping, const MemberVisitor& visit) const {
  if (mapping.type != NodeType::kMapping) return;
  for (std::uint32_t index = mapping.child; index != 0; index = nodes_[nodes_[index].sibling].sibling) {
    const YamlNode& key = Resolve(index);
    const YamlNode& value = Resolve(nodes_[index].sibling);
    if (!key.typed || Text(key) != "<<") {
      visit(key, value);
      continue;
    }
    std::vector<const YamlNode*> merged = {&value};
    ForEachElement(value, [&](const YamlNode& element) { merged.push_back(&element); });
    for (const YamlNode* source : merged | std::views::reverse) ForEachMember(*source, visit);
  }
}

void YamlDocument::ForEachValue(const YamlNode& node,
                                const std::function<void(std::string_view)>& visit) const {
  if (node.type == NodeType::kScalar) visit(Text(node));
  ForEachElement(node, [&](const YamlNode& element) { ForEachValue(element, visit); });
  ForEachMember(node, [&](const YamlNode& /*key*/, const YamlNode& value) { ForEachValue(value, visit); });
}

const YamlNode& YamlDocument::Find(const YamlNode& mapping, std::string_view key) const {
  static constexpr YamlNode kAbsent;
  const YamlNode* found = &kAbsent;
  ForEachMember(mapping, [&](const YamlNode& name, const YamlNode& value) {
    if (Text(name) == key) found = &value;
  });
  return *found;
}

std::optional<std::string_view> YamlDocument::Spelling(const YamlNode& scalar) const {
  if (scalar.type != NodeType::kScalar || scalar.shared) return std::nullopt;
  // Such a text can pass for the tag, the block header or the escape that stands in its place.
  if (Text(scalar).empty() || Text(scalar).find_first_of("!|>\\'") != std::string_view::npos)
    return std::nullopt;
  std::size_t offset = 0;
  for (std::uint32_t characters = 0; characters < scalar.position && offset < source_.size(); ++characters) {
    ++offset;
    while (offset < source_.size() && IsContinuationByte(source_[offset])) ++offset;
  }
  std::string_view rest = source_.substr(offset);
  if (rest.starts_with('"') || rest.starts_with('\'')) rest.remove_prefix(1);
  if (!rest.starts_with(Text(scalar))) return std::nullopt;
  return rest.substr(0, scalar.text_size);
}

json YamlDocument::ToJson(const YamlNode& node, bool typed) const {
  if (node.type == NodeType::kNull) return nullptr;
  if (node.type == NodeType::kScalar) return typed ? ScalarToJson(node, Text(node)) : json(Text(node));
  json result = node.type == NodeType::kSequence ? json::array() : json::object();
  ForEachElement(node, [&](const YamlNode& element) { result.push_back(ToJson(element, typed)); });
  ForEachMember(node, [&](const YamlNode& key, const YamlNode& value) {
    const json name = typed ? ScalarToJson(key, Text(key)) : json(Text(key));
    result[name.is_string() ? name.get<std::string>() : name.dump()] =
        ToJson(value, typed || name == "extension");
  });
  return result;
}

absl::StatusOr<json> ParseSettings(std::string_view yaml) {
  constexpr std::size_t kBytesPerNode = 64;
  constexpr std::size_t kMaxExpandedBytes = std::size_t{32} << 20;
  const std::string text = ToUtf8(std::string(yaml.substr(yaml.starts_with("\xef\xbb\xbf") ? 3 : 0)));
  YamlBudget budget{.max_nodes = kMaxExpandedBytes / kBytesPerNode};
  const absl::StatusOr<YamlDocument> document = YamlDocument::Parse(text, budget);
  if (budget.nodes * kBytesPerNode + budget.bytes > kMaxExpandedBytes)
    return InvalidArgument("the YAML expands past the limit of {} MiB", kMaxExpandedBytes >> 20);
  BELAY_RETURN_IF_ERROR(document.status());
  return absl::StatusOr<json>(absl::in_place, document->ToJson(document->root(), false));
}

std::string ToYamlText(const json& value) {
  const std::string dumped = value.dump(2, ' ', false, json::error_handler_t::replace);
  // YAML rejects some characters that JSON allows, and breaks lines at others. It cannot read the surrogate
  // pairs that escaping everything would give, so characters of four bytes stay as they are.
  std::string text;
  for (std::size_t begin = 0, end = 0; begin < dumped.size(); begin = end) {
    end = begin + 1;
    while (end < dumped.size() && IsContinuationByte(dumped[end])) ++end;
    const std::string character = dumped.substr(begin, end - begin);
    const bool escape = character == "\x7f" || character.size() == 2 || character.size() == 3;
    text += escape ? json(character).dump(-1, ' ', /*ensure_ascii=*/true).substr(1, 6) : character;
  }
  return AnnounceLongKeys(text);
}

}  // namespace belay::helm
