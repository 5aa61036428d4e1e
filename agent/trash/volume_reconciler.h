// Carries out core::JudgeVolume on every PersistentVolume. Thread-safe.
#pragma once

#include "agent/base/turns.h"
#include "agent/base/work_queue.h"
#include "agent/core/volumes.h"
#include "agent/runtime/inventory.h"
#include "agent/trash/entries.h"
#include "agent/trash/hold.h"

namespace belay::trash {

class VolumeReconciler {
 public:
  // The inventory must be complete.
  VolumeReconciler(kube::Client client, runtime::Inventory& inventory, const DeletionLog& deletions,
                   const RunningRestores& restores);

  // With kNone it marks nothing. Until the first call it does nothing at all.
  void SetScope(HoldScope scope);
  void Wake() { queue_.Add(true, kSettleTime); }

  // These read memory alone.
  bool listed() const { return cache_.listed(); }
  std::shared_ptr<const Volume> Find(const std::string& name) const { return cache_.Find(name); }
  std::string SharerOf(const Volume& volume) const { return cache_.SharerOf(volume); }
  std::vector<core::TrashItem> ItemsOf(const ReleaseKey& key) const { return entries_.ItemsOf(key); }
  std::vector<core::TrashItem> AllItems() const { return entries_.AllItems(); }
  int CountIf(absl::FunctionRef<bool(const Volume&, bool lost)> matches) const;

  // These block.
  // Reads the release's volumes afresh, and does what they need.
  absl::Status Settle(const ReleaseKey& key);
  // Takes over every volume that the hold keeps, and unmarks the bound ones while there is time. Returns
  // whether any still depends on the hold.
  absl::StatusOr<bool> TakeOverHeld(Clock::time_point unmark_until);
  // For a claim that is about to go. With `keep`, the volume never expires.
  absl::Status Mark(const std::string& name, const VolumeMark& mark, bool keep);
  // FailedPrecondition when the volume is no longer as `item` has it.
  absl::Status Empty(const core::TrashItem& item, const std::string& who);

 private:
  static constexpr std::chrono::milliseconds kSettleTime{20};
  static constexpr Seconds kWatchCatchUp{5};
  // By a claim's UID, the mark that its releases call for. Empty when they have the trash turned off.
  using Marks = std::map<std::string, std::optional<VolumeMark>>;

  Marks WantedMarks() const;
  core::VolumeFacts FactsOf(const Volume& volume, const Marks& marks) const;

  bool Reconcile();
  absl::Status ReconcileEach(const VolumeList& volumes);
  absl::Status ReconcileOne(const Volume& known, const Marks& marks);
  absl::Status ReconcileAfresh(const Volume& known, const Marks& marks);
  absl::Status Do(core::VolumeWork work, const Volume& volume, const core::VolumeFacts& facts,
                  const json& object);
  absl::Status TakeOver(const Volume& volume, const json& object);
  absl::Status Write(absl::StatusOr<Volume> written);

  const kube::Client client_;
  runtime::Inventory& inventory_;
  const RunningRestores& restores_;
  std::atomic<HoldScope> scope_ = HoldScope::kNone;
  std::atomic<bool> started_ = false;
  Turns<std::monostate> turns_;  // So that no two decide on one volume at once.
  VolumeCache cache_;
  Entries entries_;

  WorkQueue<bool> queue_;
  kube::Watcher watcher_;
};

}  // namespace belay::trash
