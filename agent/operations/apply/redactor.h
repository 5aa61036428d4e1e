// Keeps values and Secret data out of Helm's errors.
#pragma once

#include <array>
#include <deque>

#include "agent/model/common.h"

namespace belay::operations {

// It keeps only the start and the length of each text, so that its size does not follow theirs. That also
// hides a text whose end an error has lost.
class Redactor {
 public:
  // Hides `text` wherever it appears, or only where it is quoted.
  void Conceal(std::string_view text) { Add(text, false); }
  void ConcealQuoted(std::string_view text) { Add(text, true); }

  std::string Redact(std::string_view text) const;

 private:
  struct Entry {
    std::uint32_t size = 0;
    bool quoted = false;
    std::array<char, 27> start{};
  };

  void Add(std::string_view text, bool quoted);

  std::deque<Entry> entries_;
};

}  // namespace belay::operations
