// Sets up spdlog's default logger, through which the whole program logs.
#pragma once

#include <absl/status/status.h>

#include "agent/model/common.h"

namespace belay::telemetry {

// `level` is debug, info, warn or error; `format` is text or json. Records go to stderr, one to a line
// whatever the message holds. Call it before starting threads.
absl::Status ConfigureLogging(std::string_view level, std::string_view format);

}  // namespace belay::telemetry
