// Keeps text valid UTF-8, which Protocol Buffers and the Kubernetes API insist on.
#pragma once

#include <boost/locale/encoding_utf.hpp>

#include "agent/base/json.h"

namespace belay {

inline bool IsContinuationByte(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; }

// At most `limit` bytes. Never cuts a character in two.
inline std::string Truncate(std::string_view text, std::size_t limit) {
  while (limit > 0 && limit < text.size() && IsContinuationByte(text[limit])) --limit;
  return std::string(text.substr(0, limit));
}

// Bytes that are not UTF-8 become U+FFFD.
inline std::string AsUtf8(std::string_view text) { return json::parse(DumpJson(text)).get<std::string>(); }

// Kubernetes reads UTF-16 with a byte order mark, which is how Windows PowerShell saves a command's output.
inline std::string ToUtf8(std::string file) {
  if (!file.starts_with("\xff\xfe") && !file.starts_with("\xfe\xff")) return file;
  const std::size_t low = file.starts_with('\xff') ? 0 : 1;
  std::u16string units;
  for (std::size_t at = 2; at + 1 < file.size(); at += 2)
    units += static_cast<char16_t>((file[at + low] & 0xff) | (file[at + 1 - low] & 0xff) << 8);
  return boost::locale::conv::utf_to_utf<char>(units);
}

inline bool IsUtf8(std::string_view text) { return AsUtf8(text) == text; }

}  // namespace belay
