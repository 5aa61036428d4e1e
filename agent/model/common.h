// What nearly every file needs.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace belay {

// Whole seconds, which is all that Kubernetes timestamps hold.
using Seconds = std::chrono::seconds;
using Time = std::chrono::sys_seconds;

}  // namespace belay
