// How new events and imported history join what a journal holds. No I/O.
#pragma once

#include "agent/model/event.h"
#include "agent/model/release.h"

namespace belay::journal {

inline constexpr int kMaxImportedRevisions = 10'000;  // Of one release.
// No release has seen this many losses, and the numbers of its restore points must leave room for more.
inline constexpr int kMaxImportedPoint = 1'000'000;

// `previous` with `next` counted in it, or nothing when `next` says something else.
std::optional<Event> CountRepeat(Event previous, const Event& next);

// Adds the revisions and data objects that `release` lacks, and raises its level. Nothing that could
// authorise a removal or a repair is carried over. Returns how many revisions it added.
int MergeRelease(Release& release, const Release& imported);

// Adds by time the newest events that `events` lacks, as far as there is room. Returns how many.
int MergeEvents(std::vector<Event>& events, const std::vector<Event>& imported);

}  // namespace belay::journal
