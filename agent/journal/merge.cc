#include "agent/journal/merge.h"

#include <limits>
#include <tuple>

#include "agent/journal/journal.h"
#include "agent/journal/release_codec.h"

namespace belay::journal {
namespace {

// Compares events as they are stored, whatever repeats have been counted since.
std::string Identity(Event event, Time time) {
  event.time = time;
  event.count = 1;
  event.last_time = {};
  return Encode(event);
}

// Installs are UTC times, so their text sorts by age. Helm orders existing Secrets by number alone.
bool Precedes(const Record& imported, const Revision& stored) {
  const Record& record = stored.record;
  if (HasSecret(stored)) return imported.revision <= record.revision || imported.install < record.install;
  return std::tie(imported.install, imported.revision) < std::tie(record.install, record.revision);
}

bool AddRevision(Release& release, Revision revision) {
  const Record& record = revision.record;
  const bool known = std::ranges::any_of(release.revisions, [&](const Revision& stored) {
    return stored.record.revision == record.revision && stored.record.install == record.install;
  });
  if (known || revision.body_id.empty()) return false;

  const bool overtaken = std::ranges::any_of(release.revisions, [&](const Revision& stored) {
    return stored.presence == Presence::kLive && Precedes(record, stored);
  });
  if (revision.presence != Presence::kPruned)
    revision.presence = overtaken ? Presence::kPruned : Presence::kMissing;
  revision.writer_gone = false;
  revision.fault.clear();
  revision.record.release = release.key;
  const auto position = std::ranges::find_if(
      release.revisions, [&](const Revision& stored) { return Precedes(record, stored); });
  release.revisions.insert(position, std::move(revision));
  return true;
}

}  // namespace

std::set<std::string> BodyIds(const Release& release) {
  std::set<std::string> ids;
  for (const Revision& revision : release.revisions) {
    if (!revision.body_id.empty()) ids.insert(revision.body_id);
  }
  return ids;
}

std::optional<Event> CountRepeat(Event previous, const Event& next) {
  if (Identity(previous, {}) != Identity(next, {})) return std::nullopt;
  const std::int64_t count = std::int64_t{previous.count} + next.count;
  previous.count = static_cast<int>(std::clamp<std::int64_t>(count, 1, std::numeric_limits<int>::max()));
  previous.last_time = std::max({previous.last_time, next.time, next.last_time});
  return previous;
}

int MergeRelease(Release& release, const Release& imported) {
  release.level = std::max(release.level, imported.level);

  std::set<ObjectRef> listed;
  for (const DataObject& data : release.ledger.data) listed.insert(data.ref);
  for (const DataObject& data : imported.ledger.data) {
    // A rollback may drop what its failed revision created, so the import's word on that is left out.
    if (listed.insert(data.ref).second)
      release.ledger.data.push_back({.ref = data.ref, .origin = data.origin, .uid = data.uid});
  }
  for (const FormerObject& object : imported.ledger.former) {
    if (FindBy(release.ledger.former, &FormerObject::ref, object.ref) == nullptr)
      release.ledger.former.push_back({object.ref, object.origin, object.keep});
  }

  int added = 0;
  for (const Revision& revision : imported.revisions) added += AddRevision(release, revision) ? 1 : 0;
  return added;
}

int MergeEvents(std::vector<Event>& events, const std::vector<Event>& imported) {
  std::multiset<std::string> known;
  for (const Event& event : events) known.insert(Identity(event, event.time));
  std::vector<Event> fresh;
  for (const Event& event : imported) {
    if (known.extract(Identity(event, event.time)).empty()) fresh.push_back(event);
  }

  int added = 0;
  for (auto event = fresh.rbegin(); event != fresh.rend() && events.size() < kMaxEventsPerRelease; ++event) {
    events.insert(std::ranges::find_if(events, [&](const Event& e) { return e.time >= event->time; }),
                  *event);
    ++added;
  }
  return added;
}

}  // namespace belay::journal
