// The wall clock, and times as Kubernetes and Helm write them.
#pragma once

#include "agent/model/common.h"

namespace belay {

Time Now();

// RFC 3339 with any offset; fractions of a second are dropped.
std::optional<Time> ParseTime(std::string_view text);

// RFC 3339 in UTC, such as 2024-03-27T09:32:33Z.
std::string FormatTime(Time time);

}  // namespace belay
