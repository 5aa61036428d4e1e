#include "agent/helm/crd_head.h"

#include <algorithm>
#include <array>

namespace belay::helm {
namespace {

constexpr std::array<std::string_view, 4> kOtherLineBreaks = {"\r", "\u0085", "\u2028", "\u2029"};

bool MayHaveAnotherKey(std::string_view tail) {
  if (std::ranges::any_of(kOtherLineBreaks, [&](std::string_view b) { return tail.find(b) != tail.npos; }))
    return true;
  for (std::size_t end = tail.find('\n'); end < tail.size() - 1; end = tail.find('\n', end + 1)) {
    const std::string_view rest = tail.substr(end + 1);
    if (rest[0] != ' ' && rest[0] != '\n' && rest[0] != '#' && !rest.starts_with("status:\n")) return true;
  }
  return false;
}

}  // namespace

std::optional<std::string_view> CrdHead(std::string_view document) {
  const std::size_t spec = document.find("\nspec:\n");
  if (spec == std::string_view::npos) return std::nullopt;
  const std::string_view head = document.substr(0, spec + 1);
  if (head.find("CustomResourceDefinition") == std::string_view::npos ||
      MayHaveAnotherKey(document.substr(spec + 1))) {
    return std::nullopt;
  }
  return head;
}

}  // namespace belay::helm
