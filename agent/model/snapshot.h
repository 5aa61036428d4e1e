// All that bears on a decision about one release, at one moment.
#pragma once

#include "agent/model/common.h"
#include "agent/model/live_data.h"
#include "agent/model/object.h"
#include "agent/model/policy.h"
#include "agent/model/release.h"

namespace belay {

struct ReleaseSnapshot {
  // Never null. A release known only from an object's marks has a key and nothing else.
  std::shared_ptr<const Release> release;
  Settings settings;
  std::vector<Permit> permits;  // All that name the release, valid or not.
  Desired desired;
  Time now{};
  std::set<std::string> refused_users;   // Those whose uninstall of the release was just refused.
  std::vector<ObjectRef> refused_hooks;  // The delete-only hooks that those attempts have yet to create.
  bool stale = false;                    // The release could not be read again for this decision.
};

}  // namespace belay
