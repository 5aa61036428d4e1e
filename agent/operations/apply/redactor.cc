#include "agent/operations/apply/redactor.h"

namespace belay::operations {

void Redactor::Add(std::string_view text, bool quoted) {
  // Shorter texts are too often part of the message itself.
  if (text.size() < (quoted ? 4U : 6U)) return;
  Entry& entry = entries_.emplace_back(Entry{static_cast<std::uint32_t>(text.size()), quoted});
  text.copy(entry.start.data(), entry.start.size());
}

std::string Redactor::Redact(std::string_view text) const {
  constexpr std::string_view kQuotes = "'\"`";
  std::vector<bool> hidden(text.size());
  for (const Entry& entry : entries_) {
    const std::string_view start(entry.start.data(), std::min<std::size_t>(entry.size, entry.start.size()));
    for (std::size_t at = text.find(start); at != std::string_view::npos; at = text.find(start, at + 1)) {
      std::size_t begin = at;
      std::size_t end = at + entry.size;
      if (entry.quoted) {
        if (at == 0 || kQuotes.find(text[at - 1]) == std::string_view::npos) continue;
        // Escapes can make a long text longer.
        if (entry.size == start.size() && end < text.size() && text[end] != text[at - 1]) continue;
        --begin;
        ++end;
      }
      std::fill(hidden.begin() + begin, hidden.begin() + std::min(end, text.size()), true);
    }
  }
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!hidden[i]) result += text[i];
    if (hidden[i] && (i == 0 || !hidden[i - 1])) result += "(redacted)";
  }
  return result;
}

}  // namespace belay::operations
