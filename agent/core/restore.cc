#include "agent/core/restore.h"

#include <absl/strings/match.h>
#include "agent/core/history.h"
#include "agent/core/trash.h"

namespace belay::core {
namespace {

class LossChooser {
 public:
  LossChooser(const Release& release, const RestoreScope& scope)
      : release_(release), trash_(release.trash), scope_(scope), last_points_(LastPointsOfClaims(trash_)) {}

  absl::StatusOr<Loss> Choose() && {
    if (Resumes()) {
      loss_ = {.restore = *trash_.restore,
               .volumes = Filtered(trash_.volumes, std::mem_fn(&TrashedVolume::wanted)),
               .point = Point(trash_.restore->point),
               .resumed = true};
      // A claim that has gone since it began, perhaps one that it had bound, would come back empty.
      for (const TrashedVolume& volume : trash_.volumes) {
        if (!volume.passed_over && volume.time > loss_.restore.began && IsWanted(volume)) Take(volume);
      }
      return Finish();
    }
    if (scope_.undo) return ChooseUndo();
    loss_.restore.scope = scope_;
    std::vector<std::string> named = {scope_.from};
    for (const ObjectRef& ref : scope_.objects)
      named.push_back(ref.kind == "PersistentVolume" ? ref.name : "");
    std::erase(named, "");
    for (const std::string& name : named) {
      const TrashedVolume* volume = FindBy(trash_.volumes, &TrashedVolume::name, name);
      if (volume == nullptr)
        return absl::NotFoundError(fmt::format("the trash of {} has no volume {}", release_.key, name));
      Take(*volume);
    }
    named.empty() ? TakeLatestLoss() : TakeLossAroundFirst();
    ChoosePoint();
    for (const TrashedVolume& volume : trash_.volumes) {
      const Copy* claim = FindIf(trash_.copies, [&](const Copy& copy) {
        return loss_.point != nullptr && copy.uid == volume.claim.uid && copy.IsIn(loss_.point->number);
      });
      if (claim != nullptr && (!volume.passed_over || !scope_.from.empty())) Take(volume);
    }
    std::erase_if(loss_.volumes, [&](const TrashedVolume& volume) { return !IsWanted(volume); });
    loss_.restore.point = loss_.point == nullptr ? 0 : loss_.point->number;
    loss_.restore.replaces_secrets = ReplacesSecrets();
    return Finish();
  }

 private:
  // One that was abandoned with nothing left to bind gives way to a later loss.
  bool Resumes() const {
    const std::optional<Restore>& restore = trash_.restore;
    if (!restore || (restore->scope != scope_ && scope_ != RestoreScope())) return false;
    const auto is_later = [&](const TrashedVolume& volume) {
      return !volume.passed_over && volume.time > restore->began + kLossWindow;
    };
    return std::ranges::any_of(trash_.volumes, &TrashedVolume::wanted) ||
           std::ranges::none_of(trash_.volumes, is_later);
  }

  absl::StatusOr<Loss> ChooseUndo() {
    loss_.point = trash_.undo ? Point(trash_.undo->point) : nullptr;
    if (loss_.point == nullptr)
      return absl::NotFoundError(
          fmt::format("the journal has no state of {} from before a restore. To take a volume from the "
                      "trash, name it with --from",
                      release_.key));
    loss_.restore = *trash_.undo;
    for (const Copy& copy : trash_.copies) {
      if (!IsClaim(copy.ref) || !copy.IsIn(loss_.point->number)) continue;
      const int last = last_points_.at(copy.uid);
      if (last < loss_.point->number || last == trash_.points.back().number) continue;
      const TrashedVolume* volume =
          FindIf(trash_.volumes, [&](const TrashedVolume& each) { return each.claim.uid == copy.uid; });
      if (volume == nullptr)
        return absl::NotFoundError(
            fmt::format("the volume that {} had before the restore is not in the trash. To take another, "
                        "name it with --from",
                        copy.ref));
      Take(*volume);
    }
    const std::vector<ObjectRef> restored = ClaimsMadeSince(trash_, loss_.point->number);
    if (loss_.restore.replaces_secrets && loss_.volumes.empty() && !restored.empty() &&
        !HasSurvivingClaim(trash_, *loss_.point)) {
      return absl::NotFoundError(fmt::format(
          "{} had no volume before the restore, and an undo would leave {} without the Secrets that it needs",
          release_.key, NameSome(restored)));
    }
    return Finish();
  }

  const RestorePoint* Point(int number) const { return FindBy(trash_.points, &RestorePoint::number, number); }
  const RestorePoint* PointOf(const TrashedVolume& volume) const {
    const int* number = FindOrNull(last_points_, volume.claim.uid);
    return number == nullptr ? nullptr : Point(*number);
  }

  // A resource comes with the claims that went with it.
  bool IsWanted(const TrashedVolume& volume) const {
    if (loss_.restore.scope.objects.empty()) return true;
    std::vector<ObjectRef> refs = {volume.claim.ref, {"", "PersistentVolume", "", volume.name}};
    for (const Copy& copy : trash_.copies) {
      if (copy.uid == volume.claim.uid) Append(refs, copy.holders);
    }
    return std::ranges::any_of(refs, [&](const ObjectRef& ref) { return IsInScope(ref); });
  }

  bool IsInScope(const ObjectRef& ref) const {
    return std::ranges::any_of(loss_.restore.scope.objects,
                               [&](const ObjectRef& wanted) { return IsNamed(wanted, ref); });
  }

  // What follows a claim's first loss is the empty one that was made in its place.
  void Take(const TrashedVolume& volume) {
    const auto has_claim = [&](const TrashedVolume& each) { return each.claim.ref == volume.claim.ref; };
    if (std::ranges::none_of(loss_.volumes, has_claim)) loss_.volumes.push_back(volume);
  }

  // Whether a later loss is the one to undo, however soon it followed. A new Namespace may be another
  // tenant's, and a claim that an upgrade made again is no stand-in.
  bool IsSuperseded(const TrashedVolume& volume, const TrashedVolume& later) const {
    if (volume.claim.ref.ns != later.claim.ref.ns) return false;
    if (!volume.namespace_uid.empty() && !later.namespace_uid.empty() &&
        volume.namespace_uid != later.namespace_uid)
      return true;
    const RestorePoint* before = PointOf(volume);
    const RestorePoint* after = PointOf(later);
    return volume.claim.ref == later.claim.ref && before != nullptr && after != nullptr &&
           before->install == after->install && before->revision < after->revision;
  }

  // Of one install, so that the volumes go with the Secrets.
  void TakeOfSameInstall(const std::vector<TrashedVolume>& volumes) {
    for (const TrashedVolume& volume : volumes) {
      const RestorePoint* first = loss_.volumes.empty() ? nullptr : PointOf(loss_.volumes.front());
      if (first == nullptr || PointOf(volume) == nullptr || PointOf(volume)->install == first->install)
        Take(volume);
    }
  }

  void TakeLatestLoss() {
    std::vector<TrashedVolume> volumes = Filtered(
        trash_.volumes, [&](const TrashedVolume& volume) { return !volume.passed_over && IsWanted(volume); });
    std::ranges::stable_sort(volumes, {}, &TrashedVolume::time);
    std::size_t first = volumes.empty() ? 0 : volumes.size() - 1;
    while (first > 0 && volumes[first].time - volumes[first - 1].time <= kLossWindow) --first;
    volumes.erase(volumes.begin(), volumes.begin() + static_cast<std::ptrdiff_t>(first));
    for (auto each = volumes.begin(); each != volumes.end();) {
      const auto supersedes = [&](const TrashedVolume& next) { return IsSuperseded(*each, next); };
      each = std::any_of(std::next(each), volumes.end(), supersedes) ? volumes.erase(each) : std::next(each);
    }
    const RestorePoint* later = LastPointThatLostResources();
    if (later == nullptr || volumes.empty() || *later->ended - volumes.back().time <= kLossWindow ||
        !scope_.objects.empty())
      TakeOfSameInstall(volumes);
  }

  // Its point tells the others. With none, they are those that went at about its time.
  void TakeLossAroundFirst() {
    const TrashedVolume anchor = loss_.volumes.front();
    if (PointOf(anchor) != nullptr) return;
    for (const TrashedVolume& volume : trash_.volumes) {
      if (PointOf(volume) == nullptr && std::chrono::abs(volume.time - anchor.time) <= kLossWindow)
        Take(volume);
    }
  }

  const RestorePoint* LastPointThatLostResources() const {
    const auto newest_first = std::views::reverse(trash_.points);
    return FindIf(newest_first, [&](const RestorePoint& point) {
      return point.ended && !point.passed_over && std::ranges::any_of(trash_.copies, [&](const Copy& copy) {
               return copy.role == Copy::Role::kData && !IsClaim(copy.ref) &&
                      copy.gone_at == point.number + 1;
             });
    });
  }

  void ChoosePoint() {
    const auto consider = [&](const RestorePoint* point) {
      if (point == nullptr) return;
      if (loss_.point == nullptr ||
          (point->number > loss_.point->number && point->install == loss_.point->install))
        loss_.point = point;
    };
    for (const TrashedVolume& volume : loss_.volumes) {
      if (const RestorePoint* point = PointOf(volume); point != nullptr && !HasEmptyClaim(*point))
        consider(point);
    }
    if (!loss_.volumes.empty() && (loss_.point == nullptr || !scope_.from.empty())) return;
    consider(LastPointThatLostResources());
    if (loss_.point != nullptr || trash_.points.empty()) return;
    // A Secret that the last restore left as it was may turn out to be needed.
    const auto has_gone = [&](const Copy& copy) {
      return copy.until == 0 && copy.gone_at != 0 && IsInScope(copy.ref);
    };
    if (!scope_.objects.empty())
      consider(std::ranges::any_of(trash_.copies, has_gone)
                   ? &trash_.points.back()
                   : Point(std::max(trash_.restored_point, LastPointOfFormerSecret())));
    if (loss_.point != nullptr) return;
    // An install over the old claims has put other Secrets in place of theirs.
    const RestorePoint* former = release_.IsInstalled() ? PointBeforeReinstall(release_) : nullptr;
    if (former != nullptr && !former->passed_over) consider(former);
    if (!release_.IsInstalled() || !scope_.objects.empty() || !release_.ledger.missing.empty()) {
      if (loss_.point == nullptr) loss_.point = &trash_.points.back();
    }
  }

  // Whether it differs from the chosen point only in that a lost claim has been made again. Its Secrets may
  // then be that claim's.
  bool HasEmptyClaim(const RestorePoint& later) const {
    if (loss_.point == nullptr || later.revision != loss_.point->revision) return false;
    return std::ranges::any_of(trash_.copies, [&](const Copy& copy) {
      return copy.IsIn(later.number) && std::ranges::any_of(loss_.volumes, [&](const TrashedVolume& volume) {
               return volume.claim.ref == copy.ref && volume.claim.uid != copy.uid;
             });
    });
  }

  // The last one from before a Secret in the scope was made anew, or 0.
  int LastPointOfFormerSecret() const {
    int last = 0;
    for (const Copy& copy : trash_.copies) {
      if (copy.until != 0 || !IsCore(copy.ref, "Secret") || !IsInScope(copy.ref)) continue;
      for (const Copy& former : trash_.copies) {
        const RestorePoint* point =
            former.ref == copy.ref && former.uid != copy.uid ? Point(former.until - 1) : nullptr;
        if (point != nullptr && !point->passed_over) last = std::max(last, point->number);
      }
    }
    return last;
  }

  // A Secret that has changed since stays while a claim of that time still goes by it.
  bool ReplacesSecrets() const {
    if (loss_.point == nullptr) return false;
    const bool reinstalled = release_.HasRecords() && loss_.point->install != CurrentInstall(release_);
    const bool brings_resource = std::ranges::any_of(scope_.objects, [](const ObjectRef& ref) {
      return ref.kind != "PersistentVolumeClaim" && ref.kind != "PersistentVolume";
    });
    if (!scope_.objects.empty()) return brings_resource;
    return reinstalled || (!loss_.volumes.empty() && !HasSurvivingClaim(trash_, *loss_.point));
  }

  // A Secret that was deleted just before the claims, and made again at random, is part of the same loss.
  const Copy* BeforeItWasMadeAnew(const Copy& copy) const {
    const RestorePoint& point = *loss_.point;
    if (copy.role != Copy::Role::kSecret || !point.ended || loss_.restore.scope.undo) return &copy;
    const auto is_earlier = [&](const Copy& each) {
      const RestorePoint* last =
          each.ref == copy.ref && each.uid != copy.uid ? Point(each.until - 1) : nullptr;
      return last != nullptr && last->number < point.number && !last->passed_over &&
             last->install == point.install && last->revision == point.revision &&
             *point.ended - *last->ended <= kLossWindow;
    };
    // The first Secret of the name, as it last was.
    const Copy* chosen = nullptr;
    for (const Copy& each : trash_.copies) {
      if (is_earlier(each) && (chosen == nullptr || chosen->uid == each.uid)) chosen = &each;
    }
    return chosen != nullptr ? chosen : &copy;
  }

  Loss Finish() {
    for (const Copy& copy : trash_.copies) {
      if (loss_.point != nullptr && copy.IsIn(loss_.point->number))
        loss_.copies.push_back(BeforeItWasMadeAnew(copy));
    }
    loss_.others = Filtered(trash_.volumes, [&](const TrashedVolume& volume) {
      return FindBy(loss_.volumes, &TrashedVolume::uid, volume.uid) == nullptr;
    });
    return std::move(loss_);
  }

  const Release& release_;
  const Trash& trash_;
  const RestoreScope& scope_;
  const std::map<std::string, int> last_points_;
  Loss loss_;
};

}  // namespace

bool IsNamed(const ObjectRef& wanted, const ObjectRef& ref) {
  return wanted.name == ref.name && absl::EqualsIgnoreCase(wanted.kind, ref.kind) &&
         (wanted.ns.empty() || wanted.ns == ref.ns) && (wanted.group.empty() || wanted.group == ref.group);
}

absl::StatusOr<Loss> ChooseLoss(const Release& release, const RestoreScope& scope) {
  return LossChooser(release, scope).Choose();
}

bool IsPartlyRestored(const Release& release) {
  // Only a restore takes a person's word back from a removal of Helm's records.
  return !release.tracking && release.removal && release.removal->authority.by_person() &&
         !release.removal->covers_data;
}

std::string RestoreCommand(const ReleaseKey& key) {
  return fmt::format("belay restore {} -n {}", key.name, key.ns);
}

std::string AdviceOnUnfinishedRestore(const Release& release) {
  const std::string command = RestoreCommand(release.key);
  return "To go on, run: " + command +
         (release.trash.undo ? ". To go back, run: " + command + " --undo" : "");
}

const TrashedVolume* FindInTrash(const Release& release, const ObjectRef& claim) {
  return FindIf(release.trash.volumes, [&](const TrashedVolume& volume) {
    return !volume.passed_over && volume.claim.ref == claim;
  });
}

}  // namespace belay::core
