// Follows the Operator Lifecycle Manager's records from a Subscription to what it installed.
#pragma once

#include <absl/status/status.h>

#include <set>
#include <vector>

#include "agent/operations/teardown/reader.h"

namespace belay::teardown {

// Adds the parts that the Subscriptions and ClusterServiceVersions in `going` lead to, and marks as shared
// what other operators need. Makes no request on a cluster without OLM.
absl::Status AddOlmParts(const Reader& reader, const std::set<ObjectRef>& going, Composition& composition);

}  // namespace belay::teardown
