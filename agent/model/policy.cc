#include "agent/model/policy.h"

#include <fmt/chrono.h>

namespace belay {

std::string ToString(const Permit& permit) {
  auto names =
      Transformed(permit.objects, [](const PermitObject& each) { return each.kind + "/" + each.name; });
  if (names.empty()) names = {"the release"};
  return fmt::format("permit {} covers {} until {:%FT%TZ}", permit.name, fmt::join(names, ", "),
                     fmt::gmtime(permit.expires.time_since_epoch().count()));
}

}  // namespace belay
