// Gathers the live objects that bear on a teardown. Changes nothing.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <set>

#include "agent/model/policy.h"
#include "agent/operations/teardown/reader.h"

namespace belay::teardown {

absl::StatusOr<Survey> TakeSurvey(const Reader& reader, Composition composition,
                                  const TeardownSettings& settings, const Options& options);

// Adds the parts that the Subscriptions and ClusterServiceVersions in `going` lead to, and marks as shared
// what other operators need. Makes no request on a cluster without OLM.
absl::Status AddOlmParts(const Reader& reader, const std::set<ObjectRef>& going, Composition& composition);

}  // namespace belay::teardown
