// Which policies must not select more than their author meant.
#pragma once

#include "agent/model/policy.h"

namespace belay::core {

// Whether these settings let more be removed than belay's defaults do.
inline bool LowersProtection(const Settings& settings) {
  const TeardownSettings& teardown = settings.teardown;
  return settings.level.value_or(Level::kProtected) < Level::kProtected ||
         settings.retention.value_or(kDefaultRetention) < kDefaultRetention || teardown.unattended == true ||
         teardown.crds == true || teardown.namespaces == true || teardown.skip_unrunnable_hooks == true ||
         !teardown.extra_objects.empty() || !teardown.extra_crds.empty();
}

inline bool LowersEveryRelease(const Policy& policy) {
  const auto matches_all = [](const std::vector<std::string>& patterns) {
    return patterns.empty() || std::ranges::any_of(patterns, [](const std::string& pattern) {
             return pattern.find_first_not_of('*') == std::string::npos;
           });
  };
  return LowersProtection(policy.settings) && matches_all(policy.namespaces) && matches_all(policy.names) &&
         matches_all(policy.charts);
}

// The selector keys that an update takes from a policy that lowers protection, which then selects more.
inline std::vector<std::string> DroppedSelectorKeys(const Policy& before, const Policy& after) {
  std::vector<std::string> keys;
  for (const auto& [key, list] : {std::pair("namespaces", &Policy::namespaces),
                                  std::pair("names", &Policy::names), std::pair("charts", &Policy::charts)}) {
    if (LowersProtection(after.settings) && !(before.*list).empty() && (after.*list).empty())
      keys.emplace_back(key);
  }
  return keys;
}

}  // namespace belay::core
