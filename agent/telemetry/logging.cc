#include "agent/telemetry/logging.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <iterator>

#include "agent/base/json.h"
#include "agent/base/status.h"

namespace belay::telemetry {
namespace {

// In the order of spdlog's levels.
constexpr std::array<std::string_view, 7> kLevels = {"trace", "debug",    "info", "warn",
                                                     "error", "critical", "off"};

// Messages quote names and errors that others wrote, which must not start a line or steer a terminal.
std::string OnOneLine(const std::string& message) {
  std::string line;
  for (const char c : message) {
    if (c == '\n') {
      line += "\\n";
    } else if (absl::ascii_iscntrl(c)) {
      line += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      line += c;
    }
  }
  return absl::StrReplaceAll(line, {{"\u0085", "\\u0085"}, {"\u2028", "\\u2028"}, {"\u2029", "\\u2029"}});
}

// spdlog's records have no room for fields, and it formats each on the thread that logs it.
thread_local const LogFields* current_fields = nullptr;

std::string AsJsonString(std::string_view text) {
  return json(text).dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
}

class LineFormatter final : public spdlog::formatter {
 public:
  explicit LineFormatter(bool as_json) : json_(as_json) {}

  void format(const spdlog::details::log_msg& record, spdlog::memory_buf_t& out) override {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(record.time), absl::UTCTimeZone());
    const std::string_view level = kLevels.at(static_cast<std::size_t>(record.level));
    const std::string message(record.payload.data(), record.payload.size());
    if (json_) {
      fmt::format_to(std::back_inserter(out), R"({{"time":"{}","level":"{}","message":{})", time, level,
                     AsJsonString(message));
      if (current_fields != nullptr) {
        for (const auto& [name, value] : *current_fields)
          fmt::format_to(std::back_inserter(out), ",{}:{}", AsJsonString(name), AsJsonString(value));
      }
      out.push_back('}');
    } else {
      fmt::format_to(std::back_inserter(out), "{} {:5} {}", time, level, OnOneLine(message));
    }
    out.push_back('\n');
  }

  std::unique_ptr<spdlog::formatter> clone() const override { return std::make_unique<LineFormatter>(json_); }

 private:
  bool json_;
};

}  // namespace

absl::Status ConfigureLogging(std::string_view level, std::string_view format) {
  const auto threshold = std::ranges::find(kLevels, level) - kLevels.begin();
  if (threshold < spdlog::level::debug || threshold > spdlog::level::err)
    return InvalidArgument("unknown log level \"{}\": use debug, info, warn or error", level);
  if (format != "text" && format != "json")
    return InvalidArgument("unknown log format \"{}\": use text or json", format);
  auto logger = std::make_shared<spdlog::logger>("belay", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_formatter(std::make_unique<LineFormatter>(format == "json"));
  logger->set_level(static_cast<spdlog::level::level_enum>(threshold));
  spdlog::set_default_logger(std::move(logger));
  return absl::OkStatus();
}

void Log(LogLevel level, const std::string& message, const LogFields& fields) {
  constexpr std::array kInSpdlog = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn};
  current_fields = &fields;
  spdlog::log(kInSpdlog.at(static_cast<std::size_t>(level)), "{}", message);
  current_fields = nullptr;
}

}  // namespace belay::telemetry
