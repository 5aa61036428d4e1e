// The JSON form of releases and events, in the database and in exports.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/model/event.h"
#include "agent/model/release.h"

namespace belay::journal {

// One line of JSON. Bytes that are not UTF-8 become U+FFFD.
std::string Encode(const Release& release);
std::string Encode(const Event& event);

// Absent fields keep their defaults and unknown ones are skipped. InvalidArgument names a bad field, and
// never shows its value.
absl::StatusOr<Release> DecodeRelease(const json& document);
absl::StatusOr<Event> DecodeEvent(const json& document);

}  // namespace belay::journal
