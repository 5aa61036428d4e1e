#include "agent/core/permits.h"

#include <fmt/chrono.h>

#include "agent/core/consent.h"
#include "agent/core/history.h"

namespace belay::core {
namespace {

// Notes of expired permits are kept up to the first number, and those of deleted ones up to the second.
constexpr std::size_t kUsualPermitNotes = 50;
constexpr std::size_t kMaxPermitNotes = 1000;

bool IsUnder(const std::optional<Removal>& removal, const std::string& permit_name) {
  return removal && removal->authority == Authority{Authority::Kind::kPermit, permit_name};
}

// A chart can compute the expiry, so its permit is known by its name too, once it was used or revoked, and in
// a later install.
bool Repeats(const Permit& permit, const PermitNote& note, const Release& release) {
  if (note.uid == permit.uid || (!permit.digest.empty() && note.digest == permit.digest)) return true;
  return !permit.journaled && permit.in_chart && note.in_chart && note.name == permit.name &&
         (note.spent || note.revoked || CurrentInstall(release) != note.install);
}

decision::NotePermit WithEvent(PermitNote note, const ReleaseSnapshot& snapshot, std::string who,
                               const std::string& what, std::string why) {
  Event event{.release = snapshot.release->key,
              .kind = event_kind::kPermit,
              .who = std::move(who),
              .what = fmt::format("permit {} {}", note.name, what),
              .why = std::move(why)};
  return {std::move(note), std::move(event)};
}

decision::NotePermit FirstNote(const Permit& permit, const ReleaseSnapshot& snapshot) {
  PermitNote note{.name = permit.name,
                  .uid = permit.uid,
                  .digest = permit.digest,
                  .install = permit.install,
                  .created = permit.created,
                  .expires = std::max(permit.expires, permit.asked_until),
                  .in_chart = permit.in_chart,
                  .spent = permit.spent,
                  .revoked = permit.revoked && (permit.is_copy || permit.shown == PermitState::kRevoked)};
  // An earlier belay, or an earlier journal, has had its grant.
  if (permit.journaled) return {note};
  // A permit that is older than the release, or than any release of that name, binds to none.
  if (note.install.empty())
    note.install = IsForInstall(permit, *snapshot.release) ? CurrentInstall(*snapshot.release) : "none";
  if (permit.is_copy) {
    if (permit.expires <= snapshot.now) note.expired = permit.expires;
    const bool counts = IsValid(permit, snapshot);
    return WithEvent(
        note, snapshot, permit.requested_by,
        counts ? "was created again, for the same install" : "was created again, and allows nothing",
        permit.reason);
  }
  auto names = Transformed(permit.objects, [](const auto& each) { return each.kind + "/" + each.name; });
  if (names.empty()) names = {"the release"};
  if (permit.IsMiswritten()) names = {"nothing"};
  return WithEvent(note, snapshot, permit.requested_by,
                   fmt::format("covers {} until {:%FT%TZ}", fmt::join(names, ", "),
                               fmt::gmtime(permit.expires.time_since_epoch().count())),
                   permit.reason);
}

std::optional<decision::NotePermit> ChangedNote(PermitNote note, const Permit& permit,
                                                const ReleaseSnapshot& snapshot) {
  if (permit.revoked && !note.revoked) {
    note.revoked = true;
    return WithEvent(note, snapshot, permit.revoked_by, "was revoked",
                     permit.revoke_reason.empty() ? "no reason was given" : permit.revoke_reason);
  }
  if (permit.spent && !note.spent) {
    note.spent = true;
    return decision::NotePermit{note};
  }
  if (note.HasEnded() || snapshot.now < permit.expires) return std::nullopt;
  note.expired = permit.expires;
  return WithEvent(
      note, snapshot, "belay", "has expired",
      (permit.expires < note.expires ? "a ReleasePolicy limits its length" : "its time ran out") +
          (permit.reason.empty() ? "" : "; it was given for: " + permit.reason));
}

decision::NotePermit LastNote(PermitNote note, const ReleaseSnapshot& snapshot, const SeenPermits& seen) {
  note.deleted = true;
  // A chart's own permit goes with the uninstall that uses it.
  note.spent = IsUnder(snapshot.release->removal, note.name);
  if (note.spent || note.expires <= snapshot.now) return {note};
  if (const std::string* who = FindOrNull(seen, note.uid))
    return WithEvent(note, snapshot, *who, "was deleted", "that ends it, unless it is created again");
  // It may have been revoked first, and only the object would have said so.
  note.revoked = true;
  return WithEvent(note, snapshot, "", "was deleted", "no agent was running, so it counts as revoked");
}

}  // namespace

Permit InEffect(Permit permit, const Release& release, const Settings& settings) {
  permit.asked_until = permit.expires;
  bool first = true;
  for (const PermitNote& note : release.permits) {
    if (!Repeats(permit, note, release)) continue;
    if (std::exchange(first, false)) {
      permit.is_copy = note.uid != permit.uid;
      permit.created = std::min(permit.created, note.created);
      if (permit.is_copy || permit.install.empty()) permit.install = note.install;
    }
    permit.spent |= note.spent;
    permit.revoked |= note.revoked;
    permit.expires = std::min(permit.expires, note.expired.value_or(Time::max()));
  }
  if (settings.longest_permit)
    permit.expires = std::min(permit.expires, permit.created + *settings.longest_permit);
  return permit;
}

PermitState StateOf(const Permit& permit, const ReleaseSnapshot& snapshot) {
  if (permit.revoked) return PermitState::kRevoked;
  if (permit.spent) return PermitState::kUsed;
  if (snapshot.now >= permit.expires) return PermitState::kExpired;
  if (permit.IsMiswritten() || !snapshot.release->HasRecords()) return PermitState::kNoRelease;
  return IsValid(permit, snapshot) ? PermitState::kActive : PermitState::kOtherInstall;
}

bool HasOpenRemoval(const Permit& permit, const Release& release) {
  // The deletion of an engine's object cannot be taken back.
  return IsUnder(release.removal, permit.name) && !release.tracking && release.IsInstalled();
}

std::optional<decision::NotePermit> NextPermitNote(const ReleaseSnapshot& snapshot, const SeenPermits& seen) {
  const std::vector<PermitNote>& notes = snapshot.release->permits;
  // First, since it decides what becomes of a permit that has taken its place.
  for (const PermitNote& note : notes) {
    if (!note.HasEnded() && FindBy(snapshot.permits, &Permit::uid, note.uid) == nullptr)
      return LastNote(note, snapshot, seen);
  }
  for (const Permit& permit : snapshot.permits) {
    if (const PermitNote* note = FindBy(notes, &PermitNote::uid, permit.uid)) {
      if (auto changed = ChangedNote(*note, permit, snapshot)) return changed;
    } else if (!permit.journaled || snapshot.now < permit.asked_until) {
      return FirstNote(permit, snapshot);
    }
  }
  return std::nullopt;
}

void KeepPermitNote(const PermitNote& note, const ReleaseSnapshot& snapshot, Release& release) {
  std::vector<PermitNote>& notes = release.permits;
  if (PermitNote* known = FindBy(notes, &PermitNote::uid, note.uid)) {
    *known = note;
    return;
  }
  for (auto old = notes.begin(); old != notes.end() && notes.size() >= kUsualPermitNotes;) {
    const Permit* live = FindBy(snapshot.permits, &Permit::uid, old->uid);
    const bool over = old->HasEnded() && old->expires <= snapshot.now && !old->in_chart &&
                      (live == nullptr || live->journaled);
    old = over || (live == nullptr && notes.size() >= kMaxPermitNotes) ? notes.erase(old) : std::next(old);
  }
  notes.push_back(note);
}

}  // namespace belay::core
