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

inline bool SelectsEveryRelease(const Policy& policy) {
  return policy.namespaces.empty() && policy.names.empty() && policy.charts.empty();
}

}  // namespace belay::core
