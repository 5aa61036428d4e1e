#include "agent/base/json.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include "agent/base/status.h"

namespace belay {
namespace {

const json kNull;
// An API server stores 10,000 levels, and wraps them in a few more.
constexpr int kMaxJsonLevels = 10'100;

}  // namespace

const json& Member(const json& root, const std::string& key) {
  if (std::size_t index = 0; root.is_array()) {
    return absl::SimpleAtoi(key, &index) && index < root.size() ? root[index] : kNull;
  }
  const auto found = root.find(key);
  return found == root.end() ? kNull : *found;
}

const json& At(const json& root, std::string_view pointer) {
  if (!pointer.empty() && !pointer.starts_with('/')) return kNull;
  const json* value = &root;
  while (!pointer.empty()) {
    const std::size_t end = std::min(pointer.find('/', 1), pointer.size());
    std::string key(pointer.substr(1, end - 1));
    if (key.find('~') != std::string::npos) absl::StrReplaceAll({{"~1", "/"}, {"~0", "~"}}, &key);
    value = &Member(*value, key);
    pointer.remove_prefix(end);
  }
  return *value;
}

std::string Text(const json& root, std::string_view pointer) {
  const json& value = At(root, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

std::int64_t Number(const json& root, std::string_view pointer, std::int64_t fallback) {
  const json& value = At(root, pointer);
  return value.is_number_integer() ? value.get<std::int64_t>() : fallback;
}

bool Flag(const json& root, std::string_view pointer, bool fallback) {
  const json& value = At(root, pointer);
  return value.is_boolean() ? value.get<bool>() : fallback;
}

std::vector<std::string> Texts(const json& root, std::string_view pointer) {
  std::vector<std::string> texts;
  const json& list = At(root, pointer);
  if (!list.is_array()) return texts;
  for (const json& item : list) {
    if (item.is_string()) texts.push_back(item.get<std::string>());
  }
  return texts;
}

std::map<std::string, std::string> TextMap(const json& root, std::string_view pointer) {
  std::map<std::string, std::string> texts;
  const json& map = At(root, pointer);
  if (!map.is_object()) return texts;
  for (const auto& entry : map.items()) {
    if (entry.value().is_string()) texts[entry.key()] = entry.value().get<std::string>();
  }
  return texts;
}

Time TimeAt(const json& root, std::string_view pointer) {
  return ParseTime(Text(root, pointer)).value_or(Time{});
}

absl::Status CheckJsonShape(std::string_view text, int max_depth, int max_values) {
  int depth = 0;
  int values = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    const bool opens = c == '[' || c == '{';
    if (c == ']' || c == '}') --depth;
    if (opens && ++depth > max_depth) return InvalidArgument("it is nested more than {} deep", max_depth);
    if ((opens || c == ',') && ++values > max_values)
      return InvalidArgument("it has more than {} values", max_values);
  }
  return absl::OkStatus();
}

absl::StatusOr<json> ParseJson(std::string_view text) {
  if (std::ssize(text) > kMaxJsonLevels) BELAY_RETURN_IF_ERROR(CheckJsonShape(text, kMaxJsonLevels));
  json value = json::parse(text, nullptr, false);
  if (value.is_discarded()) return InvalidArgument("invalid JSON");
  return absl::StatusOr<json>(absl::in_place, std::move(value));
}

std::string DumpJson(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

}  // namespace belay
