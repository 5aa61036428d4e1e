// The agent's part of the trash: the hold, the volumes and the copies, and belay's guard of itself.
// Thread-safe.
#pragma once

#include "agent/admission/webhook.h"
#include "agent/trash/copier.h"
#include "agent/trash/volume_reconciler.h"

namespace belay::trash {

struct Options {
  HoldScope scope = HoldScope::kMarked;  // With kNone it only winds up what an earlier agent left.
  bool protect_self = false;
};

class Controller {
 public:
  // The inventory must be complete.
  Controller(kube::Client client, runtime::Inventory& inventory, kube::DiscoveryCache& discovery,
             Options options);

  // These read memory alone.
  const Options& options() const { return options_; }
  bool enabled() const { return options_.scope != HoldScope::kNone; }
  // OK when the hold has refused a dry-run request, and the volumes are known.
  absl::Status InForce() const;
  std::vector<core::TrashItem> AllItems() const;
  telemetry::TrashSamples Sample() const;
  // Null while the trash is off and has nothing to wind up.
  std::shared_ptr<VolumeReconciler> volumes() const { return volumes_.Get(); }

  // Returns at once. See admission::BeforeDeletion.
  void BeforeDeletion(const admission::Deletion& deletion, runtime::Done done);
  // Returns once the release's volumes are marked or taken over, and the journal has its objects.
  absl::Status Settle(const ReleaseKey& key, const CopyScope& scope = {.everything = true});
  // Leaves the release's copies and trashed volumes alone until the result is destroyed.
  [[nodiscard]] std::shared_ptr<void> BeginRestore(const ReleaseKey& key);
  bool IsRestoring(const ReleaseKey& key) const { return restores_.Has(key); }

 private:
  enum class Job : std::uint8_t { kHold, kSelf, kNamespace, kResume };

  bool Do(Job job);
  absl::Status KeepHold();
  absl::Status WindUp(Clock::time_point deadline);
  void Leave(Clock::time_point deadline);
  bool IsLeaving() const;
  void ProtectSelf();
  void Log(const admission::Deletion& deletion);
  std::map<ReleaseKey, CopyScope> AffectedBy(const admission::Deletion& deletion) const;

  const kube::Client client_;
  runtime::Inventory& inventory_;
  const Options options_;
  DeletionLog deletions_;
  RunningRestores restores_;
  Guarded<absl::Status> hold_{absl::UnavailableError("the hold has yet to be written")};
  std::atomic<bool> leaving_ = false;  // belay is being uninstalled.
  Turns<std::monostate> hold_turns_;
  Guarded<std::shared_ptr<VolumeReconciler>> volumes_;
  std::optional<Copier> copier_;
  int probes_ = 0;  // The job kHold alone uses it.
  WorkQueue<Job> jobs_;
  TaskGroup before_deletions_{4};
  TaskGroup deadlines_{1};
  std::list<kube::Watcher> watchers_;
  runtime::Inventory::Subscription subscription_;
};

}  // namespace belay::trash
