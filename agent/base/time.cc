#include "agent/base/time.h"

#include <absl/time/time.h>

#include "agent/base/scheduler.h"

namespace belay {

Time Now() { return Scheduler::Current().WallTime(); }

std::optional<Time> ParseTime(std::string_view text) {
  absl::Time time;
  if (!absl::ParseTime(absl::RFC3339_full, {text.data(), text.size()}, &time, nullptr)) return std::nullopt;
  // Abseil also reads "infinite-future" and years of any length, which overflow and do not sort as text.
  const absl::civil_year_t year = absl::ToCivilYear(time, absl::UTCTimeZone()).year();
  if (year < 0 || year > 9999) return std::nullopt;
  return Time(Seconds(absl::ToUnixSeconds(time)));
}

std::string FormatTime(Time time) {
  return absl::FormatTime("%E4Y-%m-%dT%H:%M:%SZ", absl::FromUnixSeconds(time.time_since_epoch().count()),
                          absl::UTCTimeZone());
}

}  // namespace belay
