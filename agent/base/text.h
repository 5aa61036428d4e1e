// Keeps text valid UTF-8, which Protocol Buffers and the Kubernetes API insist on.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace belay {

inline bool IsContinuationByte(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; }

// At most `limit` bytes. Never cuts a character in two.
inline std::string Truncate(std::string_view text, std::size_t limit) {
  while (limit > 0 && limit < text.size() && IsContinuationByte(text[limit])) --limit;
  return std::string(text.substr(0, limit));
}

// Bytes that are not UTF-8 become U+FFFD.
inline std::string AsUtf8(std::string_view text) {
  using nlohmann::json;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace)).get<std::string>();
}

inline bool IsUtf8(std::string_view text) { return AsUtf8(text) == text; }

}  // namespace belay
