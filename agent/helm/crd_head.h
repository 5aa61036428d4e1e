// Finds the part of a CRD's YAML that names it. Schemas are most of a large chart, and libyaml is slow.
#pragma once

#include <optional>
#include <string_view>

namespace belay::helm {

// The lines before `spec:`, if `document` looks like a CRD in block style and no key but `status` follows.
// Where those lines parse on their own, they have the keys and values that the whole has, less these two.
std::optional<std::string_view> CrdHead(std::string_view document);

}  // namespace belay::helm
