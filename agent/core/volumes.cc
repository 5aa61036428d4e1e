#include "agent/core/volumes.h"

#include "agent/base/status.h"
#include "agent/core/classify.h"

namespace belay::core {
namespace {

// The wall clock may be this far behind the agent's own before that counts as a fault.
constexpr std::chrono::minutes kClockSlack{5};
// Only an agent that seldom stays up falls this far behind the wall clock.
constexpr std::chrono::days kOverdue{1};

// A mark is for one claim. The next may be another tenant's.
bool IsMarkForItsClaim(const Volume& volume) {
  return volume.label == TrashLabel::kTrashed || volume.mark.claim_uid == volume.claim.uid;
}

VolumeWork JudgeTrashed(const Volume& volume, const VolumeFacts& facts, Time now) {
  using enum VolumeWork;
  const bool lost = facts.claim == VolumeFacts::Claim::kGone;
  const std::optional<TrashItem>& item = facts.item;
  if (lost && volume.needs_hold() && !volume.terminating && !volume.claim.uid.empty()) return kTakeOver;
  if (facts.restoring) return kNone;
  if (!lost && volume.phase == Volume::Phase::kBound)
    return item && item->entry.wanted && item->entry.claim.ref == volume.claim.ref ? kHandBack : kGiveUp;
  // A person has freed it by hand.
  if (!volume.retained() && volume.phase == Volume::Phase::kReleased) return item ? kForget : kNone;
  if (!item || item->entry.claim.uid != volume.mark.claim_uid) return kInherit;
  return lost && item->ExpiryAt(now) == Expiry::kDue ? kFree : kNone;
}

}  // namespace

Seconds RetentionOf(const ReleaseKey& key, const Settings& settings) {
  // Nothing could restore the journal's own volume.
  if (key.ns == kSystemNamespace || !GuardsData(key, settings)) return {};
  return settings.retention.value_or(kDefaultRetention);
}

std::string_view ToString(Expiry expiry) {
  constexpr std::array<std::string_view, 10> kNames = {"counting",  "due",       "retained", "kept",
                                                       "deleted",   "inherited", "changed",  "shared",
                                                       "restoring", "clock"};
  return kNames.at(static_cast<std::size_t>(expiry));
}

Expiry TrashItem::ExpiryAt(Time now) const {
  using enum Expiry;
  if (!volume) return kDeleted;
  if (volume->former_policy == "Retain") return kRetained;
  if (volume->keep) return kKept;
  if (entry.wanted) return kWanted;
  if (entry.inherited) return kInherited;
  if (volume->claim.uid != entry.claim.uid || volume->former_policy.empty()) return kChanged;
  // belay never sets Retain on a volume that is being deleted.
  if (volume->terminating && volume->retained()) return kChanged;
  if (!shared_with.empty()) return kShared;
  if (entry.served < entry.retention) return kCounting;
  if (now >= entry.time + entry.retention) return kDue;
  return entry.served < entry.retention + kClockSlack ? kCounting : kClockUnsound;
}

Time TrashItem::Until(Time now) const {
  const Time by_wall_clock = entry.time + entry.retention;
  const Time by_own_clock = now + entry.retention - entry.served;
  // Both count whole seconds, and so differ a little at the best of times.
  return by_own_clock > by_wall_clock + Seconds(2) ? by_own_clock : by_wall_clock;
}

bool TrashItem::IsStuck(Time now) const {
  const Expiry expiry = ExpiryAt(now);
  if (expiry == Expiry::kCounting) return now > entry.time + entry.retention + kOverdue;
  // Kubernetes would have erased its disk, and now nothing will.
  if (expiry == Expiry::kDeleted) return !entry.retained && !entry.freed;
  return expiry == Expiry::kDue || expiry >= Expiry::kInherited;
}

TrashItem ItemOf(const ReleaseSnapshot& snapshot, TrashedVolume entry, std::optional<Volume> volume) {
  entry.retention = std::max(entry.retention, snapshot.settings.retention.value_or(Seconds()));
  if (volume && volume->uid != entry.uid) volume.reset();
  return {snapshot.release->key, std::move(entry), std::move(volume)};
}

bool NeedsDiskOf(const Volume& other, const Volume& volume) {
  // What a restore leaves of a volume that was being deleted.
  const bool detached = other.terminating && other.claim.ref.name.empty();
  return volume.disk != 0 && other.disk == volume.disk && other.name != volume.name && !detached &&
         other.label != TrashLabel::kFreed;
}

ReleaseKey FiledUnder(const Volume& volume) {
  return IsMarkForItsClaim(volume) && !volume.mark.release.name.empty()
             ? volume.mark.release
             : ReleaseKey{volume.claim.ref.ns, kUnjudged};
}

TrashedVolume EntryFor(const Volume& volume, const Settings& settings, Time now) {
  const Seconds marked = IsMarkForItsClaim(volume) && volume.mark.retention > Seconds()
                             ? volume.mark.retention
                             : kDefaultRetention;
  return {.name = volume.name,
          .uid = volume.uid,
          .claim = volume.claim,
          .namespace_uid = volume.mark.claim_uid == volume.claim.uid ? volume.mark.namespace_uid : "",
          .size = volume.size,
          .time = now,
          .retained =
              (volume.label == TrashLabel::kTrashed && volume.retained() ? volume.former_policy
                                                                         : volume.reclaim_policy) == "Retain",
          .retention = std::max(marked, settings.retention.value_or(kDefaultRetention)),
          .keep = volume.keep};
}

VolumeWork JudgeVolume(const Volume& volume, const VolumeFacts& facts, Time now) {
  using enum VolumeWork;
  if (volume.label == TrashLabel::kTrashed) return JudgeTrashed(volume, facts, now);
  const bool marked = volume.label == TrashLabel::kMarked;
  const bool unjudged = volume.label == TrashLabel::kNone && facts.holds_unjudged;
  if (facts.claim == VolumeFacts::Claim::kGone && !volume.claim.uid.empty()) {
    if (marked || (unjudged && volume.needs_hold())) return kTakeOver;
    return facts.item ? kForget : kNone;
  }
  if (facts.item) return kForget;
  if (volume.claim.uid.empty()) return marked ? kUnmark : kNone;
  if (!facts.judged) return kNone;
  // What counts is the release as it was before the loss.
  const bool settled = facts.claim == VolumeFacts::Claim::kGoing || facts.restoring;
  if (marked && settled && volume.mark.claim_uid == volume.claim.uid) return kNone;
  if (facts.mark) return marked && volume.mark == facts.mark ? kNone : kMark;
  // A ledger that forgets a claim, or a journal that is lost, is no reason to drop its mark.
  if (marked) return facts.ruled_out || volume.mark.claim_uid != volume.claim.uid ? kUnmark : kNone;
  // Its release may have gone before the agent saw it.
  if (unjudged && facts.claim == VolumeFacts::Claim::kGoing) return kNone;
  const bool needless = volume.label == TrashLabel::kExempt && !facts.holds_unjudged;
  return unjudged || needless || volume.label == TrashLabel::kFreed ? kUnmark : kNone;
}

absl::Status CheckIsAsPlanned(const Volume& planned, const Volume& volume) {
  const bool in_trash = volume.label == TrashLabel::kTrashed ||
                        (volume.label == TrashLabel::kMarked && planned.label == TrashLabel::kMarked);
  if (!in_trash || volume.mark.claim_uid != planned.mark.claim_uid)
    return FailedPrecondition("the volume {} has left the trash meanwhile", volume.name);
  if (volume.claim != planned.claim)
    return FailedPrecondition("someone has claimed the volume {} meanwhile", volume.name);
  if (volume.keep) return FailedPrecondition("someone has marked the volume {} keep meanwhile", volume.name);
  if (volume.own_policy() != planned.own_policy())
    return FailedPrecondition("someone has changed the reclaim policy of {} meanwhile", volume.name);
  return absl::OkStatus();
}

bool IsObsolete(const TrashItem& item, bool holds_unjudged) {
  const TrashedVolume& entry = item.entry;
  if (!item.volume)
    return !entry.wanted && (entry.freed || (entry.retained && entry.served >= entry.retention));
  const Volume& volume = *item.volume;
  // A volume may not name its release until its takeover has succeeded.
  const bool held = volume.label == TrashLabel::kMarked ||
                    (volume.label == TrashLabel::kNone && holds_unjudged && volume.needs_hold());
  return FiledUnder(volume) != item.release && !(held && volume.claim == entry.claim);
}

}  // namespace belay::core
