// Sets up spdlog's default logger, through which the whole program logs.
#pragma once

#include <absl/status/status.h>

#include "agent/model/common.h"

namespace belay::telemetry {

// `level` is debug, info, warn or error; `format` is text or json. Records go to stderr, one to a line
// whatever the message holds. Call it before starting threads.
absl::Status ConfigureLogging(std::string_view level, std::string_view format);

enum class LogLevel : std::uint8_t { kDebug, kInfo, kWarn };
using LogFields = std::vector<std::pair<std::string_view, std::string_view>>;

// One record. In JSON it also has `fields`; as text it has only the message.
void Log(LogLevel level, const std::string& message, const LogFields& fields);

}  // namespace belay::telemetry
