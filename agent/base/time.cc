#include "agent/base/time.h"

#include <absl/time/time.h>

#include <absl/strings/numbers.h>
#include "agent/base/scheduler.h"
#include "agent/base/status.h"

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

absl::StatusOr<Seconds> ParseDuration(const std::string& text) {
  const std::size_t days_end = text.find('d');
  const std::string rest = days_end == std::string::npos ? text : text.substr(days_end + 1);
  std::uint32_t days = 0;
  absl::Duration duration;
  const bool parsed = (days_end == std::string::npos || absl::SimpleAtoi(text.substr(0, days_end), &days)) &&
                      (rest.empty() || absl::ParseDuration(rest, &duration));
  duration += absl::Hours(24) * days;
  if (!parsed || text.find('-') != std::string::npos || duration < absl::Seconds(1) ||
      duration > absl::Hours(24 * 3650)) {
    return InvalidArgument("\"{}\" is not a duration from 1s to 3650d, such as 90s, 10m, 1h30m or 7d", text);
  }
  return absl::ToChronoSeconds(duration);
}

std::string FormatDuration(Seconds duration) {
  const auto days = std::chrono::floor<std::chrono::days>(duration);
  const std::string rest = absl::FormatDuration(absl::FromChrono(duration - days));
  return days.count() == 0 ? rest : fmt::format("{}d{}", days.count(), rest == "0" ? "" : rest);
}

}  // namespace belay
