// The wall clock, and times as Kubernetes and Helm write them.
#pragma once

#include <absl/status/statusor.h>
#include "agent/model/common.h"

namespace belay {

Time Now();

// RFC 3339 with any offset; fractions of a second are dropped.
std::optional<Time> ParseTime(std::string_view text);

// RFC 3339 in UTC, such as 2024-03-27T09:32:33Z.
std::string FormatTime(Time time);

// Go's form, such as 90s or 1h30m, and days, such as 7d. From one second to ten years.
absl::StatusOr<Seconds> ParseDuration(const std::string& text);
std::string FormatDuration(Seconds duration);

}  // namespace belay
