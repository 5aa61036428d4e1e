#include "agent/core/trash.h"

#include "agent/core/history.h"
#include "agent/core/restore.h"

namespace belay::core {
namespace {

// Of the points that no volume needs, this many stay whatever the clock says, and at most this many.
constexpr int kFewestSparePoints = 3;
constexpr int kMostSparePoints = 50;

class TrashEditor {
 public:
  TrashEditor(Release& release, const Settings& settings, const std::set<std::string>& bodies, Time now)
      : release_(release),
        trash_(release.trash),
        retention_(std::max(kDefaultRetention, settings.retention.value_or(Seconds()))),
        bodies_(bodies),
        now_(now) {}

  std::optional<Event> operator()(const trash_change::Put& put) {
    const TrashedVolume& volume = put.volume;
    const TrashedVolume* known = FindBy(trash_.volumes, &TrashedVolume::uid, volume.uid);
    if (known != nullptr && known->claim.uid == volume.claim.uid && put.replaces.empty()) return std::nullopt;
    std::erase_if(trash_.volumes, [&](const TrashedVolume& each) {
      return each.uid == volume.uid || each.uid == put.replaces;
    });
    trash_.volumes.push_back(volume);
    trash_.volumes.back().passed_over |=
        trash_.restore && Contains(trash_.restore->displaced, volume.claim.uid);
    if (!put.replaces.empty()) return std::nullopt;
    return Event{.kind = event_kind::kTrash,
                 .who = volume.who,
                 .what = fmt::format("the volume {} of {} is in the trash", volume.name, volume.claim.ref),
                 .why = volume.inherited   ? "it was there before this journal knew of it"
                        : volume.permitted ? "its deletion was permitted"
                                           : event_text::kUnpermitted};
  }

  std::optional<Event> operator()(const trash_change::Drop& drop) {
    const auto found = std::ranges::find(trash_.volumes, drop.uid, &TrashedVolume::uid);
    if (found == trash_.volumes.end()) return std::nullopt;
    Event event{.kind = event_kind::kTrash,
                .who = drop.who,
                .what = fmt::format("the volume {} has left the trash", found->name),
                .why = drop.why};
    // Its point has nothing left to offer unasked.
    const int number = LastPointsOfClaims(trash_)[found->claim.uid];
    RestorePoint* point = FindBy(trash_.points, &RestorePoint::number, number);
    if (point != nullptr && point->ended) point->passed_over = true;
    // A restore has bound it, so the claim's losses since that began were of stand-ins.
    for (TrashedVolume& other : trash_.volumes) {
      other.passed_over |= found->wanted && trash_.restore && other.claim.ref == found->claim.ref &&
                           other.time > trash_.restore->began;
    }
    trash_.volumes.erase(found);
    Prune();
    return event;
  }

  std::optional<Event> operator()(const trash_change::Free& free) {
    if (TrashedVolume* volume = FindBy(trash_.volumes, &TrashedVolume::uid, free.uid)) volume->freed = true;
    return std::nullopt;
  }

  std::optional<Event> operator()(const trash_change::Update& update) {
    for (TrashedVolume& volume : trash_.volumes) {
      if (const Seconds* served = FindOrNull(update.served, volume.uid)) volume.served = *served;
      if (const Seconds* retention = FindOrNull(update.retention, volume.uid))
        volume.retention = std::max(volume.retention, *retention);
      if (const bool* keep = FindOrNull(update.keep, volume.uid)) {
        volume.keep = *keep;
        volume.freed = false;
      }
    }
    return std::nullopt;
  }

  std::optional<Event> operator()(const trash_change::Copied& copied) {
    if (HasMovedOn()) GiveUpRestore();
    if (trash_.points.empty() && copied.live.empty()) return std::nullopt;
    if (trash_.points.empty()) trash_.points.emplace_back();
    if (!copied.field_manager.empty()) trash_.field_manager = copied.field_manager;
    std::set<std::string> existing = copied.given_up;
    for (const Copy& copy : copied.live) existing.insert(copy.uid);
    std::erase_if(trash_.orphans,
                  [&](const Sighting& claim) { return !trash_.restore && !existing.contains(claim.uid); });
    const auto is_live_data = [](const Copy& copy) {
      return copy.until == 0 && copy.gone_at == 0 && copy.role == Copy::Role::kData;
    };
    const bool lost = std::ranges::any_of(
        trash_.copies, [&](const Copy& copy) { return is_live_data(copy) && !existing.contains(copy.uid); });
    const bool reinstalled =
        release_.HasRecords() && CurrentInstall(release_) != trash_.points.back().install;
    const auto is_made_anew = [&](const Copy& copy) {
      const Copy* live = copy.until == 0 && copy.role == Copy::Role::kSecret && !existing.contains(copy.uid)
                             ? FindBy(copied.live, &Copy::ref, copy.ref)
                             : nullptr;
      return live != nullptr && live->body_id != copy.body_id;
    };
    const bool replaced = reinstalled || std::ranges::any_of(trash_.copies, is_made_anew);
    if (lost && !reinstalled && IsRunning()) DropLapsedSecrets();
    if (lost || (replaced && std::ranges::any_of(trash_.copies, is_live_data))) EndPoint();
    Follow(copied, reinstalled);
    // With no records, the revision is the one that they had.
    RestorePoint& point = trash_.points.back();
    if (release_.HasRecords() || point.install.empty()) {
      const Revision* revision = RevisionToRestore(release_);
      point.install = CurrentInstall(release_);
      point.revision = revision == nullptr ? 0 : revision->record.revision;
      point.body_id = revision == nullptr ? "" : revision->body_id;
    }
    Prune();
    return std::nullopt;
  }

  std::optional<Event> operator()(const trash_change::BeginRestore& begin) {
    for (TrashedVolume& volume : trash_.volumes) SetWanted(volume, begin.volumes.contains(volume.uid));
    const Restore* earlier = trash_.restore ? &*trash_.restore : nullptr;
    Restore restore = begin.restore;
    restore.began = earlier != nullptr ? earlier->began : now_;
    if (trash_.points.empty()) trash_.points.emplace_back();
    restore.first_point = earlier != nullptr ? earlier->first_point : trash_.points.back().number;
    if (earlier != nullptr) restore.displaced = earlier->displaced;
    restore.deployed = release_.Deployed() == nullptr ? "" : release_.Deployed()->record.uid;
    if (earlier == nullptr) {
      trash_.undo.reset();
      if (release_.IsInstalled()) trash_.undo = {.scope = {.undo = true}, .point = restore.first_point};
    }
    if (trash_.undo) trash_.undo->replaces_secrets |= restore.replaces_secrets;
    trash_.restore = std::move(restore);
    EndPoint();
    std::prev(trash_.points.end(), 2)->passed_over = true;
    return std::nullopt;
  }

  std::optional<Event> operator()(const trash_change::Displace& displace) {
    if (trash_.restore) Append(trash_.restore->displaced, displace.uids);
    for (Copy& copy : trash_.copies) {
      if (copy.until == 0 && copy.gone_at == 0 && Contains(displace.uids, copy.uid)) NoteGone(copy);
    }
    return std::nullopt;
  }

  std::optional<Event> operator()(const trash_change::Orphan& orphan) {
    std::erase_if(trash_.orphans, [&](const Sighting& each) { return each.ref == orphan.claim.ref; });
    trash_.orphans.push_back(orphan.claim);
    return std::nullopt;
  }

  std::optional<Event> operator()(trash_change::EndRestore /*end*/) {
    const std::optional<Restore> restore = std::exchange(trash_.restore, std::nullopt);
    if (!restore) return std::nullopt;
    const int restored_before = std::exchange(trash_.restored_point, restore->point);
    const bool whole = restore->scope.objects.empty() && !restore->scope.undo;
    for (TrashedVolume& volume : trash_.volumes) {
      volume.passed_over |=
          (whole && volume.time <= restore->began) || Contains(restore->displaced, volume.claim.uid);
      volume.wanted = false;
    }
    for (RestorePoint& point : trash_.points)
      point.passed_over |= point.ended && (whole || point.number >= restore->first_point);
    // No volume stands for the old Secrets that an undo has taken back, so nothing else could name them.
    if (const RestorePoint* former = PointBeforeReinstall(release_);
        restore->scope.undo && former != nullptr && former->number == restored_before &&
        trash_.volumes.empty())
      FindBy(trash_.points, &RestorePoint::number, restored_before)->passed_over = false;
    Prune();
    return std::nullopt;
  }

  std::optional<Event> operator()(trash_change::Empty /*empty*/) {
    GiveUpRestore();
    trash_.undo.reset();
    const bool has_claim = !trash_.points.empty() && HasSurvivingClaim(trash_, trash_.points.back());
    for (Copy& copy : trash_.copies) {
      const bool needed = has_claim && IsCore(copy.ref, "Secret");
      if (copy.until == 0 && copy.gone_at != 0 && !needed) copy.until = trash_.points.back().number;
    }
    Prune(/*spare=*/false);
    return std::nullopt;
  }

 private:
  // Whether someone has deployed another revision in place of finishing the restore.
  bool HasMovedOn() const {
    const Revision* deployed = release_.Deployed();
    return trash_.restore && deployed != nullptr && deployed == release_.Newest() &&
           deployed->record.uid != trash_.restore->deployed &&
           !deployed->record.description.ends_with(kRestoredDescription);
  }

  void GiveUpRestore() {
    trash_.restore.reset();
    for (TrashedVolume& volume : trash_.volumes) SetWanted(volume, false);
  }

  // Its time may have run out while a restore held it, and so it gets more.
  void SetWanted(TrashedVolume& volume, bool wanted) const {
    if (std::exchange(volume.wanted, wanted) && !wanted)
      volume.retention += std::max({now_ - volume.time, volume.served, Seconds()});
  }

  void EndPoint() {
    RestorePoint next = trash_.points.back();
    trash_.points.back().ended = now_;
    ++next.number;
    trash_.points.push_back(std::move(next));
  }

  bool IsRunning() const {
    return release_.IsInstalled() && !release_.removal && !IsUninstall(release_.Status());
  }

  // What went long before a loss is no part of it.
  void DropLapsedSecrets() {
    for (Copy& copy : trash_.copies) {
      if (IsCore(copy.ref, "Secret") && copy.until == 0 && copy.stale && now_ - *copy.stale > kLossWindow)
        copy.until = trash_.points.back().number;
    }
  }

  void NoteGone(Copy& copy) const {
    copy.gone_at = trash_.points.back().number;
    copy.stale = now_;
  }

  // Brings the newest point up to date. Those that have ended stay as they are.
  void Follow(const trash_change::Copied& copied, bool reinstalled) {
    const int number = trash_.points.back().number;
    std::set<std::string> known = bodies_;
    for (const Copy& copy : trash_.copies) known.insert(copy.body_id);
    std::map<ObjectRef, const Copy*> fresh;
    for (const Copy& copy : copied.live) fresh.emplace(copy.ref, &copy);

    for (Copy& copy : trash_.copies) {
      if (copy.until != 0) continue;
      const bool is_instance = copy.role == Copy::Role::kInstance;
      const auto found = fresh.find(copy.ref);
      if (found == fresh.end()) {
        const bool looked_for = !is_instance || copied.instance_kinds.contains(copy.ref.group_kind());
        if (looked_for && copy.gone_at == 0) NoteGone(copy);
        // Nothing shows when an instance went, and so it may have gone long before any loss.
        const bool lapsed = copy.stale && (now_ - *copy.stale > kLossWindow || (is_instance && looked_for));
        if (copied.given_up.contains(copy.uid) || (reinstalled && copy.stale) || (IsRunning() && lapsed))
          copy.until = number;
      } else if (const Copy& live = *found->second; live.uid == copy.uid && live.body_id == copy.body_id) {
        copy.role = live.role;
        if (!live.holders.empty()) copy.holders = live.holders;
        copy.resource_version = live.resource_version;
        copy.gone_at = 0;
        copy.stale = live.role == Copy::Role::kInstance ? std::optional(now_) : std::nullopt;
        fresh.erase(found);
      } else if (known.contains(live.body_id)) {
        copy.until = number;
      }
    }
    for (const auto& [ref, live] : fresh) {
      if (!known.contains(live->body_id)) continue;
      Copy& copy = trash_.copies.emplace_back(*live);
      copy.since = number;
      if (copy.role == Copy::Role::kInstance) copy.stale = now_;
    }
  }

  void Prune(bool spare = true) {
    std::vector<RestorePoint>& points = trash_.points;
    std::set<int> kept;
    if (trash_.restore) kept.insert(trash_.restore->point);
    if (const RestorePoint* former = PointBeforeReinstall(release_);
        former != nullptr && !former->passed_over)
      kept.insert(former->number);
    std::map<std::string, int> last_points = LastPointsOfClaims(trash_);
    for (const TrashedVolume& volume : trash_.volumes) kept.insert(last_points[volume.claim.uid]);
    std::optional<Time> next_loss;
    int spares = 0;
    for (const RestorePoint& point : std::views::reverse(points)) {
      if (kept.contains(point.number) && point.ended) next_loss = point.ended;
      // One just before a loss may have a Secret that was made anew.
      if (!point.ended || (next_loss && *next_loss - *point.ended <= kLossWindow)) kept.insert(point.number);
      if (!spare || kept.contains(point.number)) continue;
      if (++spares <= (now_ - *point.ended < retention_ ? kMostSparePoints : kFewestSparePoints))
        kept.insert(point.number);
    }
    std::erase_if(points, [&](const RestorePoint& point) { return !kept.contains(point.number); });
    std::erase_if(trash_.copies, [&](const Copy& copy) {
      const auto first = std::ranges::lower_bound(points, copy.since, {}, &RestorePoint::number);
      return first == points.end() || !copy.IsIn(first->number);
    });
  }

  Release& release_;
  Trash& trash_;
  const Seconds retention_;
  const std::set<std::string>& bodies_;
  const Time now_;
};

}  // namespace

std::optional<Event> ChangeTrash(Release& release, const Settings& settings, const TrashChange& change,
                                 const std::set<std::string>& bodies, Time now) {
  return std::visit(TrashEditor(release, settings, bodies, now), change);
}

std::map<std::string, int> LastPointsOfClaims(const Trash& trash) {
  std::map<std::string, int> last;
  for (const Copy& copy : trash.copies) {
    if (!IsClaim(copy.ref)) continue;
    const int end = copy.gone_at != 0 ? copy.gone_at : copy.until;
    last[copy.uid] = std::max(last[copy.uid], end != 0 ? end - 1 : trash.points.back().number);
  }
  return last;
}

std::vector<ObjectRef> ClaimsMadeSince(const Trash& trash, int point) {
  std::set<std::string> earlier;
  for (const Copy& copy : trash.copies) {
    if (IsClaim(copy.ref) && copy.IsIn(point)) earlier.insert(copy.uid);
  }
  std::vector<ObjectRef> claims;
  for (const Copy& copy : trash.copies) {
    if (IsClaim(copy.ref) && copy.until == 0 && copy.gone_at == 0 && !earlier.contains(copy.uid))
      claims.push_back(copy.ref);
  }
  return claims;
}

bool HasSurvivingClaim(const Trash& trash, const RestorePoint& point) {
  const std::map<std::string, int> last_points = LastPointsOfClaims(trash);
  return std::ranges::any_of(trash.copies, [&](const Copy& copy) {
    return IsClaim(copy.ref) && copy.IsIn(point.number) &&
           last_points.at(copy.uid) == trash.points.back().number;
  });
}

const RestorePoint* PointBeforeReinstall(const Release& release) {
  const std::string install = CurrentInstall(release);
  const auto newest_first = std::views::reverse(release.trash.points);
  const RestorePoint* point =
      FindIf(newest_first, [&](const RestorePoint& each) { return each.ended && each.install != install; });
  return point != nullptr && HasSurvivingClaim(release.trash, *point) ? point : nullptr;
}

const Revision* RevisionToRestore(const Release& release) {
  const Revision* good = release.LastGood();
  const bool is_current = good != nullptr && good->record.install == CurrentInstall(release);
  const Revision* revision = is_current ? good : LastRevision(release);
  return release.tracking || revision == nullptr || revision->body_id.empty() ? nullptr : revision;
}

}  // namespace belay::core
