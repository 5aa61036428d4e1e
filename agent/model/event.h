// One line of a release's story: what happened, who did it and why. Never holds values or Secret data.
#pragma once

#include <string>
#include <string_view>

#include "agent/model/object.h"
#include "agent/model/time.h"

namespace belay {

// Stored and shown as text, so that a journal with newer kinds still opens.
namespace event_kind {
inline constexpr std::string_view kRevision = "revision";
inline constexpr std::string_view kStatus = "status";
inline constexpr std::string_view kRecordDeleted = "record-deleted";
inline constexpr std::string_view kRecordCorrupt = "record-corrupt";
inline constexpr std::string_view kRecordRewritten = "record-rewritten";
inline constexpr std::string_view kLevel = "level";
inline constexpr std::string_view kEngine = "engine";
inline constexpr std::string_view kRefusal = "refusal";
inline constexpr std::string_view kPermit = "permit";
inline constexpr std::string_view kRemoval = "removal";
inline constexpr std::string_view kRepair = "repair";
inline constexpr std::string_view kHookLog = "hook-log";
inline constexpr std::string_view kOperation = "operation";
}  // namespace event_kind

struct Event {
  Time time{};
  ReleaseKey release;
  int revision = 0;  // 0 when it concerns no one revision.
  std::string kind;
  std::string who;  // A Kubernetes user, "belay", or empty when only the effect was seen.
  std::string what;
  std::string why;
  // An event that repeats the release's previous one is counted there instead of being stored again.
  int count = 1;
  Time last_time{};

  bool operator==(const Event&) const = default;
};

}  // namespace belay
