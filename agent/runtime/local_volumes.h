// Tells a claim or a volume whose data went with its Node.
#pragma once

#include "agent/kube/client.h"

namespace belay::runtime {

// True when `object` is a claim or a PersistentVolume that only one Node can use, and that Node is gone or
// going. A volume that is tied to a zone outlasts the Node for which it was made. False in any doubt.
bool IsOnGoneNode(const kube::Client& client, const LiveObject& object);

}  // namespace belay::runtime
