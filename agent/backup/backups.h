// An agent's backups: their schedule, and what it knows of a journal that was lost. See docs/backups.md.
#pragma once

#include "agent/backup/bucket.h"
#include "agent/backup/download.h"
#include "agent/backup/memo.h"
#include "agent/base/turns.h"
#include "agent/core/backups.h"
#include "agent/journal/journal.h"
#include "agent/kube/client.h"
#include "agent/kube/events.h"

namespace belay::backup {

// Checks the flags and the key's place, and makes no request. OK with backups off.
absl::Status CheckOptions(const Options& options, const journal::Options& folder);

struct Report {
  Memo memo;
  bool listed = false;                  // The bucket has been read since the agent started.
  std::optional<core::Backup> awaited;  // A lost journal's backup, which has not been restored.
  std::string failure;                  // Of the last attempt.

  Seconds AgeAt(Time now) const { return std::max(now - std::max(memo.last_backup, memo.since), Seconds()); }
};

// Thread-safe. With backups off it still tells of a lost journal.
class Backups {
 public:
  struct Listing {
    std::vector<core::Backup> stored;  // Oldest first.
    core::Backup own;                  // As this journal's next backup would be.
  };
  struct Made {
    core::Backup backup;
    std::vector<core::Backup> pruned;
    absl::Status pruning;
  };
  // Sees what a backup would prune. False or an error leaves the bucket as it is.
  using Approval = std::function<absl::StatusOr<bool>(const std::vector<core::Backup>& to_prune)>;

  // `folder` is what `journal` was opened with, and `found` what it held before that.
  Backups(Options options, journal::Options folder, journal::Contents found, journal::Journal& journal,
          const kube::Client& client, const std::stop_token& stop);
  ~Backups();

  // Call it before the Lease is taken, since a Lease shows that the cluster has had a journal.
  absl::Status Prepare();
  // Call it once the journal has Helm's records.
  void Start();

  const Options& options() const { return options_; }
  bool enabled() const { return !options_.url.empty(); }
  bool key_shares_file_system() const;
  Report report() const;
  // What became of the journal and what to do about it. Empty when there is nothing to say.
  std::string DescribeLoss(const Report& report) const;

  // These fail with backups off.
  absl::StatusOr<Listing> List(bool all_clusters);
  // Nothing when it was not approved.
  absl::StatusOr<std::optional<Made>> BackUp(const Approval& approve);
  absl::StatusOr<std::unique_ptr<Download>> Fetch(const core::Backup& backup) const;

  // An export has been imported.
  void NoteImport();
  void NoteRestore(const Listing& listing, const core::Backup& restored, const std::string& who);

 private:
  absl::Status RequireEnabled() const;
  absl::StatusOr<Listing> ReadBucket(bool all_clusters);
  // Reads this cluster's backups, and brings the report into line with them. The caller has the turn of
  // work_.
  absl::StatusOr<Listing> Refresh();
  absl::StatusOr<Made> Store(Listing listing);
  void RunSchedule();
  void AnnounceLoss();
  void PostEvent(const std::string& reason, const std::string& message);
  void Update(const std::function<void(Report&)>& change);

  const Options options_;
  const journal::Options folder_;
  const journal::Contents found_;
  journal::Journal& journal_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> on_stop_;
  const kube::Client client_;
  std::optional<Bucket> bucket_;  // Set by Prepare, as is the key.
  std::string key_;
  Guarded<std::string> cluster_;

  Turns<bool> work_;       // So that a listing is never older than a backup that the report knows of.
  Turns<Memo> memo_file_;  // As last written.
  mutable Mutex mutex_;
  Report report_ ABSL_GUARDED_BY(mutex_);
  bool wanted_now_ ABSL_GUARDED_BY(mutex_) = false;
  Condition wake_;
  std::string announced_;  // Only the schedule's task uses it.

  kube::EventRecorder events_;
  TaskGroup tasks_{1};
};

}  // namespace belay::backup
