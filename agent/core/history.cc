#include "agent/core/history.h"
#include "agent/core/holds.h"
#include "agent/core/ledger.h"
#include "agent/core/restore.h"

namespace belay::core {
namespace {

constexpr std::chrono::days kGoneReleaseLifetime{90};

// Helm also supersedes revisions that never succeeded, but leaves their description. That of a success can be
// any text, by --description, so it is the others that are known: Helm's, Flux's, k3s's and belay's own.
bool WasDeployed(const Record& record) {
  if (record.status != HelmStatus::kSuperseded) return record.status == HelmStatus::kDeployed;
  const std::string& text = record.description;
  const auto failed = [&](std::string_view action) {
    return text.starts_with(fmt::format("{} \"{}\" failed", action, record.release.name));
  };
  constexpr auto kOtherOutcomes = std::to_array<std::string_view>(
      {"Initial install underway", "Preparing upgrade", "Deletion ", "Uninstallation complete",
       "superseded by new release", "failed to render resource", "Release unlocked from stale",
       "status forced by", "Recovered by belay", "Removed APIs replaced by belay", kRetryDescription,
       kRestoreDescription});
  return !text.empty() && !failed("Release") && !failed("Upgrade") && !failed("Rollback") &&
         std::ranges::none_of(kOtherOutcomes,
                              [&](std::string_view start) { return text.starts_with(start); });
}

// Whether `record` is the revision `known`. Helm gives a number out again once its Secret has been deleted,
// while a restored Secret keeps the time at which it was deployed.
bool Continues(const Record& known, const Record& record) {
  if (known.revision != record.revision || known.install != record.install) return false;
  return known.uid == record.uid ||
         (known.deployed_at == record.deployed_at && (IsPending(known.status) || !IsPending(record.status)));
}

class Folder {
 public:
  Folder(Release& release, Time now) : release_(release), now_(now) {}

  std::vector<Event> Fold(std::vector<Reading> readings) && {
    // Deletions go first: a Secret that went before a new one came was pruned, not lost.
    std::ranges::sort(readings, {},
                      [](const Reading& r) { return std::pair(r.record.has_value(), r.revision); });
    for (Reading& reading : readings) {
      if (reading.record) {
        Read(*std::move(reading.record), reading.body_id);
      } else if (reading.fault.empty()) {
        Vanished(reading.revision);
      } else {
        Corrupt(reading);
      }
    }
    CloseEarlierInstall();
    return std::move(events_);
  }

 private:
  void Note(int revision, std::string_view kind, std::string what, std::string why = "") {
    release_.changed = now_;
    events_.push_back({now_, release_.key, revision, std::string(kind), "", std::move(what), std::move(why)});
  }

  Revision* WithSecret(int number) {
    return FindIf(release_.revisions,
                  [&](Revision& r) { return r.record.revision == number && HasSecret(r); });
  }

  void Vanished(int number) {
    Revision* revision = WithSecret(number);
    if (revision == nullptr) return;
    revision->presence = Presence::kMissing;
    revision->fault.clear();
    Note(number, event_kind::kRecordDeleted, "record deleted");
    std::erase_if(release_.revisions, [](const Revision& r) { return !HasSecret(r) && r.body_id.empty(); });
  }

  void Corrupt(const Reading& reading) {
    Revision* revision = WithSecret(reading.revision);
    if (revision == nullptr) {
      revision = &Insert({.record = {.release = release_.key, .revision = reading.revision}});
    }
    // It may be a new install, which an earlier removal must not cover.
    if (revision->record.uid != reading.uid) release_.removal.reset();
    if (revision->fault != reading.fault) {
      Note(reading.revision, event_kind::kRecordCorrupt, "record cannot be read", reading.fault);
    }
    revision->presence = Presence::kCorrupt;
    revision->fault = reading.fault;
    revision->record.uid = reading.uid;
    revision->record.resource_version = reading.resource_version;
    Reorder();
  }

  void Read(Record record, const std::string& body_id) {
    const auto is_same = [&](const Revision& r) { return Continues(r.record, record); };
    if (Revision* holder = WithSecret(record.revision); holder != nullptr && is_same(*holder))
      return Changed(*holder, std::move(record), body_id);
    Vanished(record.revision);
    if (Revision* known = FindIf(release_.revisions, is_same))
      return Changed(*known, std::move(record), body_id);
    Appeared(std::move(record), body_id);
  }

  void Appeared(Record record, const std::string& body_id) {
    const Revision* newest = release_.Newest();
    if (newest == nullptr || newest->record.revision < record.revision) MoveOn(record);
    // A watch that is behind shows a new install beside the higher revisions that its removal has purged.
    const std::optional<Removal>& removal = release_.removal;
    if (removal && removal->install != record.install && record.created >= removal->began)
      release_.removal.reset();
    Note(record.revision, event_kind::kRevision,
         fmt::format("{}-{} is {}", record.chart, record.chart_version, record.status));
    const bool good = WasDeployed(record);
    Insert({.record = std::move(record), .good = good, .body_id = body_id});
    Reorder();
  }

  // A new newest revision closes whatever came before it.
  void MoveOn(const Record& record) {
    for (Revision& revision : release_.revisions) {
      if (revision.presence == Presence::kMissing) revision.presence = Presence::kPruned;
    }
    if (!release_.removal) return;
    const bool finished = release_.Newest() == nullptr || release_.Status() == HelmStatus::kUninstalled;
    if (finished && record.install != release_.removal->install) ClearLedger(release_, record);
    release_.removal.reset();
  }

  // Puts behind a new install the revisions of an earlier one whose deletion was seen only after it.
  void CloseEarlierInstall() {
    const Revision* newest = release_.Newest();
    if (newest == nullptr || newest == &release_.revisions.back()) return;
    const std::string install = newest->record.install;
    const Time deployed_at = newest->record.deployed_at;
    const auto is_earlier = [&](const Revision& r) {
      return !HasSecret(r) && r.record.install != install && r.record.deployed_at < deployed_at;
    };
    for (Revision& revision : release_.revisions) {
      if (&revision > newest && is_earlier(revision)) revision.presence = Presence::kPruned;
    }
    std::ranges::stable_partition(release_.revisions, is_earlier);
  }

  void Changed(Revision& revision, Record record, const std::string& body_id) {
    const HelmStatus was = revision.record.status;
    if (revision.presence != Presence::kLive) {
      Note(record.revision, event_kind::kRevision, fmt::format("record is back, {}", record.status));
      if (!HasSecret(revision) && !IsUninstall(record.status)) release_.removal.reset();
    } else if (was != record.status) {
      Note(record.revision, event_kind::kStatus, fmt::format("{} -> {}", was, record.status));
    }
    if (revision.record.digest != record.digest) {
      Note(record.revision, event_kind::kRecordRewritten, "manifest changed in place",
           revision.good ? "the journal keeps the copy that was deployed" : "");
    }
    if (was != record.status) {
      revision.writer_gone = false;
      if (!IsUninstall(was) && IsUninstall(record.status)) revision.before_uninstall = was;
      if (IsUninstall(was) && !IsUninstall(record.status)) release_.removal.reset();
    }
    if (!revision.good) revision.body_id = body_id;
    // A description only stands in for an outcome that was never seen.
    revision.good =
        revision.good || record.status == HelmStatus::kDeployed || (IsPending(was) && WasDeployed(record));
    revision.presence = Presence::kLive;
    revision.outdated = false;
    revision.fault.clear();
    revision.record = std::move(record);
    Reorder();
  }

  Revision& Insert(Revision revision) {
    const int number = revision.record.revision;
    auto position = std::ranges::find_if(release_.revisions, [&](const Revision& r) {
      return r.record.revision > number && (HasSecret(r) || r.record.install == revision.record.install);
    });
    return *release_.revisions.insert(position, std::move(revision));
  }

  // Helm orders records by number alone, so those that exist must stand in that order here too.
  void Reorder() {
    const auto number = [](const Revision& r) { return r.record.revision; };
    if (std::ranges::is_sorted(release_.revisions | std::views::filter(HasSecret), {}, number)) return;
    std::ranges::sort(std::ranges::stable_partition(release_.revisions, std::not_fn(HasSecret)), {}, number);
  }

  Release& release_;
  Time now_;
  std::vector<Event> events_;
};

}  // namespace

std::vector<Event> Observe(Release& release, std::vector<Reading> readings, Time now) {
  return Folder(release, now).Fold(std::move(readings));
}

void Trim(Release& release, int keep) {
  const Revision* last_good = release.LastGood();
  std::set<const Revision*> indexed = {release.Newest(), release.Deployed(), last_good};
  // A rollback prunes against the revision before its own, and a late uninstall runs that one's hooks.
  const Revision* newest = release.Newest();
  if (const Revision* previous = newest == nullptr ? nullptr : release.Find(newest->record.revision - 1)) {
    if (newest != release.Deployed() || !previous->in_ledger ||
        std::ranges::any_of(previous->record.contents.hooks, &Hook::ServesDelete))
      indexed.insert(previous);
  }

  std::vector<Revision> kept;
  for (auto revision = release.revisions.rbegin(); revision != release.revisions.rend(); ++revision) {
    if (!kept.empty() && !indexed.contains(&*revision)) revision->record.contents = {};
    if (HasSecret(*revision) || &*revision == last_good || keep-- > 0) kept.push_back(std::move(*revision));
  }
  release.revisions = std::vector(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
}

bool MayForget(const Release& release, Time now) {
  const bool accounted_for = release.removal || release.level == Level::kObserved ||
                             (release.tracking && release.level == Level::kManaged);
  // Helm's marks would go on guarding its claims, with no release to show for it.
  const bool guards_claims = WasLetGo(release) && release.level == Level::kProtected &&
                             std::ranges::any_of(release.ledger.data, [](const DataObject& data) {
                               return IsClaim(data.ref) && data.existence == Existence::kLive;
                             });
  // Until it has expired, a permit that is created again must be recognised.
  const bool permits_over = std::ranges::all_of(
      release.permits, [&](const PermitNote& note) { return now - note.expires > kGoneReleaseLifetime; });
  return !release.HasRecords() && accounted_for && permits_over && !guards_claims &&
         release.trash.volumes.empty() && now - release.changed > kGoneReleaseLifetime;
}

bool HasRecord(const Release& release, const LiveObject& secret) {
  return std::ranges::any_of(release.revisions, [&](const Revision& revision) {
    return HasSecret(revision) && !(revision.outdated && revision.presence == Presence::kLive) &&
           revision.record.uid == secret.uid && revision.record.resource_version == secret.resource_version;
  });
}

const Revision* LastRevision(const Release& release) {
  if (const Revision* newest = release.Newest()) return newest;
  const auto newest_first = std::views::reverse(release.revisions);
  return FindIf(newest_first, [](const Revision& r) { return !r.body_id.empty(); });
}

std::string VersionOf(const Release& release) {
  if (release.tracking) return release.tracking->install;
  const Revision* last = LastRevision(release);
  if (last == nullptr) return "";
  std::string version = fmt::format("{} {}", last->record.install, last->record.revision);
  // A record that cannot be read may be that of a new install.
  for (const Revision& revision : release.revisions) {
    if (revision.presence == Presence::kCorrupt && (last->presence != Presence::kLive || &revision > last))
      version += " " + revision.record.uid;
  }
  return version;
}

std::string CurrentInstall(const Release& release) {
  if (release.tracking) return release.tracking->install;
  return release.revisions.empty() ? "" : release.NewestKnown()->record.install;
}

}  // namespace belay::core
