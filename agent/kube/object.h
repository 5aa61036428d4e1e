// Reads fields of API objects. Nothing here throws, whatever the shape of the JSON.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/kube/client.h"
#include "agent/model/catalog.h"
#include "agent/model/object.h"

namespace belay::kube {

// The value at a JSON pointer such as "/spec/ports/0", or null, which a loop takes for empty.
// A slash in a key is written "~1". The result refers into `root`.
const nlohmann::json& At(const nlohmann::json& root, std::string_view pointer);

// These give the empty or fallback value when the field is absent or has another type.
std::string Text(const nlohmann::json& root, std::string_view pointer);
std::int64_t Number(const nlohmann::json& root, std::string_view pointer, std::int64_t fallback = 0);
bool Flag(const nlohmann::json& root, std::string_view pointer, bool fallback = false);
std::vector<std::string> Texts(const nlohmann::json& root, std::string_view pointer);
std::map<std::string, std::string> TextMap(const nlohmann::json& root, std::string_view pointer);
std::string Label(const nlohmann::json& object, std::string_view key);
std::string Annotation(const nlohmann::json& object, std::string_view key);
// Whether its status has a condition of this type that is True.
bool HasCondition(const nlohmann::json& object, std::string_view type);
// Of an object in a manifest. `ns` stands in for a missing namespace.
ObjectRef RefOf(const nlohmann::json& object, const std::string& ns);

// InvalidArgument, with none of the text in its message, for anything but JSON.
absl::StatusOr<nlohmann::json> ParseJson(std::string_view text);
// Compact JSON. Bytes that aren't UTF-8 become U+FFFD.
std::string DumpJson(const nlohmann::json& value);

// From a whole object or its metadata alone.
LiveObject ToLiveObject(const nlohmann::json& object, const GroupKind& kind);

// Empty when the object doesn't exist or its kind isn't served. Unavailable when the catalog cannot tell.
absl::StatusOr<std::optional<LiveObject>> ReadLiveObject(const Client& client, const Catalog& catalog,
                                                         const ObjectRef& ref);

}  // namespace belay::kube
