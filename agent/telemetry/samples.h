// The metrics that are worked out at each scrape.
#pragma once

#include <chrono>
#include <map>
#include <string>

#include "agent/core/diagnose.h"

namespace belay::telemetry {

struct Samples {
  std::string version;
  std::string commit;
  bool audit = false;
  std::map<core::State, Seconds> longest_unchanged;
  int teardown_blockers = 0;
  std::chrono::duration<double> journal_lag{};
};

// Prometheus's text format, with every series whatever the samples.
std::string Render(const Samples& samples);

}  // namespace belay::telemetry
