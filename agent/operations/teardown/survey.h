// Gathers the live objects that bear on a teardown. Changes nothing.
#pragma once

#include <absl/status/statusor.h>

#include "agent/model/policy.h"
#include "agent/operations/teardown/reader.h"

namespace belay::teardown {

absl::StatusOr<Survey> TakeSurvey(const Reader& reader, Composition composition,
                                  const TeardownSettings& settings, const Options& options);

}  // namespace belay::teardown
