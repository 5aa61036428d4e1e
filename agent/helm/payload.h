// A Secret's payload as JSON, checked in full, with the place of each value. For this folder only.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <initializer_list>

#include "agent/helm/secret.h"

namespace belay::helm {

inline constexpr std::size_t kMaxJsonDepth = 500;
inline constexpr std::size_t kMaxJsonValues = 4'000'000;
inline constexpr std::size_t kMaxOpenedJsonValues = 400'000;
// A text with this much spare capacity is parsed without a copy.
inline constexpr std::size_t kJsonPadding = 64;

struct JsonValue {
  enum class Type : std::uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };

  Type type = Type::kNull;
  std::string_view key;
  std::string_view raw;   // As written. Empty for an absent value.
  std::string_view text;  // Of a string, unescaped.
  std::vector<JsonValue> children;

  // As Go fills a struct: case is ignored and the last member wins. An absent member is null.
  const JsonValue& operator[](std::string_view name) const;
};

struct JsonDocument {
  std::shared_ptr<const void> storage;  // What the views point into.
  std::string_view text;
  JsonValue root;
};

// `text` must be an object. Below it, only members named in `opened`, and their elements, get children.
// Numbers are never converted, so they may have any size.
absl::StatusOr<JsonDocument> ParseJson(std::string text, std::initializer_list<std::string_view> opened);

// Refuses a record that is empty, corrupt, too large or forged. Does not read its manifests.
absl::StatusOr<JsonDocument> OpenPayload(const Secret& secret);

std::string Gzip(std::string_view text);

}  // namespace belay::helm
