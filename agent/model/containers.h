// Lookups that give a pointer, and what C++23 adds to ranges.
#pragma once

#include "agent/model/common.h"

namespace belay {

// These three give null when nothing matches.
auto* FindOrNull(auto& map, const auto& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

auto* FindIf(auto& range, auto matches) {
  const auto found = std::ranges::find_if(range, matches);
  return found == std::ranges::end(range) ? nullptr : &*found;
}

auto* FindBy(auto& range, auto member, const auto& value) {
  return FindIf(range, [&](const auto& item) { return std::invoke(member, item) == value; });
}

bool Contains(const auto& range, const auto& value) {
  return std::ranges::find(range, value) != std::ranges::end(range);
}

// The enumerator, up to `last`, whose ToString is `text`.
template <typename Enum>
std::optional<Enum> ParseEnum(std::string_view text, Enum last) {
  for (int number = 0; number <= static_cast<int>(last); ++number) {
    if (ToString(static_cast<Enum>(number)) == text) return static_cast<Enum>(number);
  }
  return std::nullopt;
}

// Moves the items of a temporary.
template <typename T, typename Range = std::vector<T>>
void Append(std::vector<T>& items, Range&& more) {
  if constexpr (std::is_reference_v<Range>) {
    items.insert(items.end(), more.begin(), more.end());
  } else {
    std::ranges::move(more, std::back_inserter(items));
  }
}

auto Transformed(const auto& range, auto function) {
  std::vector<std::remove_cvref_t<decltype(std::invoke(function, *std::ranges::begin(range)))>> results;
  std::ranges::transform(range, std::back_inserter(results), function);
  return results;
}

template <typename Range>
auto Filtered(const Range& range, auto keeps) {
  std::vector<std::ranges::range_value_t<Range>> kept;
  std::ranges::copy_if(range, std::back_inserter(kept), keeps);
  return kept;
}

}  // namespace belay
