// Deletes one wave of objects, and waits until they have gone or are shown to be blocked.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"

namespace belay::teardown {

struct Blocked {
  LiveObject object;
  std::string why;
  bool abandoned = false;  // The teardown goes on without it.
  bool abandonable = false;
};

struct WaveResult {
  std::vector<ObjectRef> gone;
  std::vector<Blocked> blocked;
};

// Adds to `result` as it goes, so that an error loses nothing.
absl::Status RemoveWave(const Run& run, const Reader& reader, const Plan& plan, const Wave& wave,
                        WaveResult& result);

// Such as "finalizer example.com/x (set by operator)".
std::string NameFinalizers(const Found& found);

}  // namespace belay::teardown
