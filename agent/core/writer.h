// Whether an engine's own objects show that the writer of a stuck revision has stopped.
#pragma once

#include "agent/model/snapshot.h"

namespace belay::core {

// True when the newest revision is pending or uninstalling, its engine left it so, and that attempt has
// ended. This outranks Desired::working, which an engine that has restarted shows too.
bool EngineWriterGone(const ReleaseSnapshot& snapshot);

}  // namespace belay::core
