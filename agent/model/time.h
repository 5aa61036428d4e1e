#pragma once

#include <chrono>

namespace belay {

// Whole seconds, which is all that Kubernetes timestamps hold.
using Seconds = std::chrono::seconds;
using Time = std::chrono::sys_seconds;

}  // namespace belay
