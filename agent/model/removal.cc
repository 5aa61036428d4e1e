#include "agent/model/removal.h"

namespace belay {
namespace {

// The text before and after an authority's name, in the order of Authority::Kind.
constexpr auto kAuthorityTexts = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"", ""},
    {"", " no longer wants it"},
    {"", " wants to install it anew"},
    {"permit ", ""},
    {"belay delete: ", ""},
    {"let-go: ", ""},
    {"the annotation belay.dev/allow-delete on its record", ""},
    {"level Observed", ""},
    {"the guard was not enforcing", ""},
    {"the deletion of its namespace", ""},
    {"a harmless drop", ""},
    {"the clean-up of a first install that has just failed", ""},
});

}  // namespace

std::string ToString(const Authority& authority) {
  auto [before, after] = kAuthorityTexts.at(static_cast<std::size_t>(authority.kind));
  if (authority.name.empty()) before = before.substr(0, before.find(':'));
  return fmt::format("{}{}{}", before, authority.name, after);
}

Authority ParseAuthority(std::string_view text) {
  // From the last, so that a person's reason cannot pass for an engine's word.
  for (std::size_t index = kAuthorityTexts.size() - 1;; --index) {
    const auto kind = static_cast<Authority::Kind>(index);
    const auto [before, after] = kAuthorityTexts.at(index);
    if (text == ToString(Authority{kind})) return {kind};
    if (text.starts_with(before) && text.ends_with(after))
      return {kind, std::string(text.substr(before.size(), text.size() - before.size() - after.size()))};
  }
}

}  // namespace belay
