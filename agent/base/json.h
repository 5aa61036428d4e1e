// Reads and writes JSON. Nothing here throws, whatever its shape.
#pragma once

#include <absl/status/statusor.h>

#include <nlohmann/json.hpp>

#include "agent/base/time.h"

namespace belay {

using nlohmann::json;

// Each gives null when there is no such value, which a loop takes for empty. The result refers into `root`.
const json& Member(const json& root, const std::string& key);
// By a JSON pointer such as "/spec/ports/0". A slash in a key is written "~1".
const json& At(const json& root, std::string_view pointer);

// These give the empty or fallback value when the field is absent or has another type.
std::string Text(const json& root, std::string_view pointer);
std::int64_t Number(const json& root, std::string_view pointer, std::int64_t fallback = 0);
bool Flag(const json& root, std::string_view pointer, bool fallback = false);
Time TimeAt(const json& root, std::string_view pointer);
std::vector<std::string> Texts(const json& root, std::string_view pointer);
std::map<std::string, std::string> TextMap(const json& root, std::string_view pointer);

// A parsed value takes many times the room of its text, and copying it recurses, so this comes first.
absl::Status CheckJsonShape(std::string_view text, int max_depth, int max_values = INT_MAX);
// InvalidArgument, with none of the text in its message, for anything but JSON.
absl::StatusOr<json> ParseJson(std::string_view text);
// Compact JSON. Bytes that aren't UTF-8 become U+FFFD.
std::string DumpJson(const json& value);

}  // namespace belay
