#include "agent/journal/merge.h"

#include <limits>
#include <tuple>

#include "agent/base/time.h"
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

// The imported points go before the journal's own. Nothing that is imported ever expires.
void MergeTrash(Trash& trash, const Trash& imported) {
  for (TrashedVolume volume : imported.volumes) {
    if (TrashedVolume* known = FindBy(trash.volumes, &TrashedVolume::uid, volume.uid)) {
      // The volume itself does not say these.
      if (known->inherited && known->claim == volume.claim) {
        known->who = volume.who;
        known->permitted = volume.permitted;
        known->passed_over |= volume.passed_over;
      }
      continue;
    }
    volume.inherited = true;
    volume.wanted = false;
    trash.volumes.push_back(std::move(volume));
  }
  if (trash.field_manager.empty()) trash.field_manager = imported.field_manager;
  std::set<std::string> known;
  for (const Copy& copy : trash.copies) known.insert(copy.uid);
  if (std::ranges::all_of(imported.copies, [&](const Copy& copy) { return known.contains(copy.uid); }))
    return;
  if (trash.points.empty()) {
    trash.points = imported.points;
    trash.copies = imported.copies;
    return;
  }
  const int shift = imported.points.back().number;
  const auto move_on = [&](int& number) { number += number == 0 ? 0 : shift; };
  for (RestorePoint& point : trash.points) move_on(point.number);
  for (Copy& copy : trash.copies) {
    for (int* number : {&copy.since, &copy.until, &copy.gone_at}) move_on(*number);
  }
  move_on(trash.restored_point);
  if (trash.undo) move_on(trash.undo->point);
  if (trash.restore) {
    for (int* number : {&trash.restore->point, &trash.restore->first_point}) move_on(*number);
  }
  trash.points.insert(trash.points.begin(), imported.points.begin(), imported.points.end());
  trash.points[imported.points.size() - 1].ended = Now();
  for (Copy copy : imported.copies) {
    if (copy.until == 0) copy.until = shift + 1;
    trash.copies.push_back(std::move(copy));
  }
}

}  // namespace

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

  // These only ever narrow what a permit allows. The oldest of a manifest's notes speaks for the rest.
  for (const PermitNote& note : imported.permits) {
    if (PermitNote* known = FindBy(release.permits, &PermitNote::uid, note.uid)) {
      known->revoked |= note.revoked;
    } else {
      const auto is_later = [&](const PermitNote& own) { return own.created > note.created; };
      release.permits.insert(std::ranges::find_if(release.permits, is_later), note);
    }
  }

  MergeTrash(release.trash, imported.trash);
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
