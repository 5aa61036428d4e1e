#include "agent/model/policy.h"

#include <fmt/chrono.h>

namespace belay {

std::string ToString(const Permit& permit) {
  std::vector<std::string> names;
  names.reserve(permit.objects.size());
  for (const PermitObject& object : permit.objects) names.push_back(object.kind + "/" + object.name);
  if (names.empty()) names = {"the release"};
  return fmt::format("permit {} covers {} until {:%FT%TZ}", permit.name, fmt::join(names, ", "),
                     fmt::gmtime(permit.expires.time_since_epoch().count()));
}

}  // namespace belay
