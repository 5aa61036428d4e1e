// One line of a release's story: what happened, who did it and why. Never holds values or Secret data.
#pragma once

#include "agent/model/common.h"
#include "agent/model/object.h"

namespace belay {

// Stored and shown as text, so that a journal with newer kinds still opens.
namespace event_kind {
inline constexpr const char* kRevision = "revision";
inline constexpr const char* kStatus = "status";
inline constexpr const char* kRecordDeleted = "record-deleted";
inline constexpr const char* kRecordCorrupt = "record-corrupt";
inline constexpr const char* kRecordRewritten = "record-rewritten";
inline constexpr const char* kLevel = "level";
inline constexpr const char* kEngine = "engine";
inline constexpr const char* kRefusal = "refusal";
inline constexpr const char* kPermit = "permit";
inline constexpr const char* kRemoval = "removal";
inline constexpr const char* kRepair = "repair";
inline constexpr const char* kHookLog = "hook-log";
inline constexpr const char* kTrash = "trash";
inline constexpr const char* kOperation = "operation";
inline constexpr const char* kRestore = "restore";

inline constexpr auto kAll = std::to_array<std::string_view>(
    {kRefusal, kPermit, kRemoval, kRepair, kRestore, kTrash, kOperation, kRevision, kStatus, kLevel, kEngine,
     kHookLog, kRecordDeleted, kRecordCorrupt, kRecordRewritten});
}  // namespace event_kind

// The words that tell events of one kind apart.
namespace event_text {
inline constexpr const char* kAudited = "would have refused to ";  // Begins a refusal's `what`.
inline constexpr const char* kUnpermitted = "no permit was seen";  // Why a volume is in the trash.
inline constexpr const char* kExpired = "its time was up";         // Why it has left.
}  // namespace event_text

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

inline Time LastTimeOf(const Event& event) { return std::max(event.time, event.last_time); }
// Its `why`, less the repetition of `what` with which an earlier belay stored a refusal.
std::string WhyOf(const Event& event);

}  // namespace belay
