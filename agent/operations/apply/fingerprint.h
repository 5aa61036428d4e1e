// What a plan's digest takes from a rendering, whose passwords, names and times may differ each time.
#pragma once

#include <absl/status/statusor.h>

#include "agent/operations/apply/content.h"

namespace belay::operations {

// How many objects and hooks there are of each API version and kind.
std::string ShapeOf(const Content& content);

// One number for each field of each object and hook, made from its place and its value. Sorted.
using Fingerprint = std::vector<std::uint64_t>;
absl::StatusOr<Fingerprint> FingerprintOf(const Content& content);

// A digest of the fields on which two renderings of the same input agree. It leaves out what is random, and
// covers what the chart has looked up in the cluster.
std::string DigestOfCommon(const Fingerprint& first, const Fingerprint& second);

}  // namespace belay::operations
