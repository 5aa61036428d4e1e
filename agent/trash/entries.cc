#include "agent/trash/entries.h"

#include "agent/core/consent.h"
#include "agent/kube/object.h"
#include "agent/trash/copy_format.h"

namespace belay::trash {
namespace {

// How often in a volume's time its age is journaled. A restart puts its expiry off by up to one such part.
constexpr int kAgeCheckpoints = 72;

Seconds CheckpointInterval(const TrashedVolume& entry) {
  return std::max(entry.retention / kAgeCheckpoints, Seconds(1));
}

void NoteChanges(const TrashedVolume& stored, const core::TrashItem& item,
                 core::trash_change::Update& update) {
  const TrashedVolume& entry = item.entry;
  if (stored.served < entry.retention && entry.served - stored.served >= CheckpointInterval(entry))
    update.served[entry.uid] = entry.served;
  if (entry.retention > stored.retention) update.retention[entry.uid] = entry.retention;
  // The mark must outlast the PersistentVolume, which a restore may have to make again.
  if (item.volume && item.volume->label == TrashLabel::kTrashed && item.volume->keep != stored.keep)
    update.keep[entry.uid] = item.volume->keep;
}

Seconds NextLookAt(const core::TrashItem& item, bool awaits_expiry) {
  const core::Expiry expiry = item.ExpiryAt(Now());
  const Seconds left = item.entry.retention - item.entry.served;
  if (left > Seconds()) return std::min(CheckpointInterval(item.entry), left);
  if (expiry == core::Expiry::kCounting || (expiry == core::Expiry::kDue && awaits_expiry)) return Seconds(1);
  return expiry == core::Expiry::kClockUnsound ? Seconds(std::chrono::minutes(1)) : Seconds::max();
}

}  // namespace

core::TrashItem Entries::ItemOf(const ReleaseSnapshot& snapshot, TrashedVolume entry) const {
  const std::shared_ptr<const Volume> volume = volumes_.Find(entry.name);
  std::string sharer = volume && volume->uid == entry.uid ? volumes_.SharerOf(*volume) : "";
  const MutexLock lock(mutex_);
  Stay& stay = stays_[entry.uid];
  if (stay.claim_uid != entry.claim.uid) stay = {entry.claim.uid, Clock::now(), entry.served};
  entry.served = stay.served + std::chrono::floor<Seconds>(Clock::now() - stay.since);
  core::TrashItem item =
      core::ItemOf(snapshot, std::move(entry), volume ? std::optional(*volume) : std::nullopt);
  item.shared_with = std::move(sharer);
  return item;
}

std::vector<core::TrashItem> Entries::ItemsOf(const ReleaseKey& key) const {
  const ReleaseSnapshot snapshot = inventory_.Get(key);
  return Transformed(snapshot.release->trash.volumes,
                     [&](const auto& entry) { return ItemOf(snapshot, entry); });
}

std::vector<core::TrashItem> Entries::AllItems() const {
  std::vector<core::TrashItem> items;
  for (const auto all = inventory_.AllKnown(); const auto& release : *all) {
    if (!release->trash.volumes.empty()) Append(items, ItemsOf(release->key));
  }
  return items;
}

TrashedVolume Entries::Add(const ReleaseKey& key, const Volume& volume, const json& object) {
  const ReleaseSnapshot snapshot = inventory_.Get(key);
  TrashedVolume entry = core::EntryFor(volume, snapshot.settings, Now());
  Attribute(snapshot, entry);
  const Body body = ToBody(Portable(object));
  entry.body_id = body.id;
  inventory_.ChangeTrash(key, core::trash_change::Put{entry}, {body});
  return entry;
}

// The garbage collector and the namespace controller only finish what someone began at the root.
void Entries::Attribute(const ReleaseSnapshot& snapshot, TrashedVolume& entry) const {
  const Release& release = *snapshot.release;
  std::vector<std::string> roots = {entry.claim.uid};
  for (const Copy& copy : release.trash.copies) {
    if (copy.uid != entry.claim.uid) continue;
    const json claim =
        ParseJson(inventory_.ReadBody(release.key, copy.body_id).value_or("")).value_or(json());
    Append(roots, Transformed(kube::ToLiveObject(claim, {}).owners, &OwnerRef::uid));
  }
  for (const DataObject& data : release.ledger.data) {
    if (data.takes && Contains(data.takes->refs, entry.claim.ref)) roots.push_back(data.uid);
  }
  roots.push_back(entry.namespace_uid);
  const std::optional<DeletionLog::Entry> deletion = deletions_.Find(roots);
  const Removal* removal = core::DataRemoval(snapshot);
  entry.who = deletion ? deletion->who : removal != nullptr ? removal->who : "";
  entry.permitted = (deletion && deletion->permitted.contains(release.key)) ||
                    core::DataConsent(snapshot, {.ref = entry.claim.ref, .uid = entry.claim.uid});
}

std::optional<Seconds> Entries::Update(bool holds_unjudged, bool awaits_expiry) {
  Seconds next = Seconds::max();
  std::set<std::string> present;
  for (const auto all = inventory_.AllKnown(); const auto& release : *all) {
    if (release->trash.volumes.empty()) continue;
    const ReleaseKey& key = release->key;
    const ReleaseSnapshot snapshot = inventory_.Get(key);
    core::trash_change::Update update;
    for (const TrashedVolume& entry : release->trash.volumes) {
      present.insert(entry.uid);
      const core::TrashItem item = ItemOf(snapshot, entry);
      if (core::IsObsolete(item, holds_unjudged) && !restores_.Has(key)) {
        const char* why = item.volume ? "someone has changed its labels" : "its PersistentVolume has gone";
        inventory_.ChangeTrash(key, core::trash_change::Drop{entry.uid, "belay", why});
        continue;
      }
      NoteChanges(entry, item, update);
      next = std::min(next, NextLookAt(item, awaits_expiry));
    }
    if (!update.empty()) inventory_.ChangeTrash(key, std::move(update));
  }
  const MutexLock lock(mutex_);
  std::erase_if(stays_, [&](const auto& stay) { return !present.contains(stay.first); });
  return next == Seconds::max() ? std::nullopt : std::optional(next);
}

}  // namespace belay::trash
