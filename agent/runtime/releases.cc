#include "agent/runtime/releases.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>

#include "agent/base/status.h"

namespace belay::runtime {
namespace {

constexpr std::ptrdiff_t kMaxBacklogEvents = 100;

void Bound(journal::Change& change, const Release& release) {
  std::erase_if(change.bodies, [&](const journal::Body& body) {
    return std::ranges::find(release.revisions, body.id, &Revision::body_id) == release.revisions.end();
  });
  if (std::ssize(change.events) > kMaxBacklogEvents) {
    change.events.erase(change.events.begin(), change.events.end() - kMaxBacklogEvents);
  }
}

}  // namespace

Releases::Releases(journal::Journal& journal, telemetry::Metrics& metrics,
                   std::function<void(const ReleaseKey&)> on_change)
    : journal_(journal), metrics_(metrics), on_change_(std::move(on_change)) {}

absl::Status Releases::Load() {
  BELAY_ASSIGN_OR_RETURN(std::vector<Release> stored, journal_.LoadReleases());
  const std::scoped_lock lock(mutex_);
  for (Release& release : stored) {
    const ReleaseKey key = release.key;
    releases_[key] = std::make_shared<const Release>(std::move(release));
  }
  metrics_.SetJournalHealthy(true);
  metrics_.SetJournalSize(journal_.SizeBytes());
  return absl::OkStatus();
}

std::shared_ptr<const Release> Releases::Get(const ReleaseKey& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = releases_.find(key);
  return found == releases_.end() ? std::make_shared<const Release>(Release{.key = key}) : found->second;
}

std::vector<std::shared_ptr<const Release>> Releases::All() const {
  const std::scoped_lock lock(mutex_);
  const auto values = std::views::values(releases_);
  return {values.begin(), values.end()};
}

absl::Status Releases::Observe(const ReleaseKey& key, const Edit& edit) { return Apply(key, edit, false); }
absl::Status Releases::Decide(const ReleaseKey& key, const Edit& edit) { return Apply(key, edit, true); }

absl::Status Releases::Forget(const ReleaseKey& key) {
  const std::scoped_lock editing(EditLock(key));
  if (Get(key)->HasRecords()) return absl::OkStatus();
  BELAY_RETURN_IF_ERROR(journal_.Forget(key));
  {
    const std::scoped_lock lock(mutex_);
    releases_.erase(key);
    backlog_.erase(key);
  }
  on_change_(key);
  return absl::OkStatus();
}

absl::StatusOr<journal::ImportReport> Releases::Import(std::istream& input) {
  BELAY_RETURN_IF_ERROR(SaveBacklog());
  std::vector<std::unique_lock<std::mutex>> editing(edit_locks_.begin(), edit_locks_.end());
  BELAY_ASSIGN_OR_RETURN(journal::ImportReport report, journal_.Import(input));
  BELAY_RETURN_IF_ERROR(Load());
  for (const ReleaseKey& key : report.touched) on_change_(key);
  return report;
}

bool Releases::saved() const {
  const std::scoped_lock lock(mutex_);
  return backlog_.empty();
}

absl::Status Releases::SaveBacklog() {
  std::vector<ReleaseKey> keys;
  {
    const std::scoped_lock lock(mutex_);
    std::ranges::copy(std::views::keys(backlog_), std::back_inserter(keys));
  }
  for (const ReleaseKey& key : keys) {
    BELAY_RETURN_IF_ERROR(Decide(key, [](Release&, journal::Change&) { return absl::OkStatus(); }));
  }
  return absl::OkStatus();
}

std::mutex& Releases::EditLock(const ReleaseKey& key) {
  return edit_locks_.at(std::hash<std::string>{}(ToString(key)) % edit_locks_.size());
}

absl::Status Releases::Apply(const ReleaseKey& key, const Edit& edit, bool must_be_saved) {
  const std::scoped_lock editing(EditLock(key));
  const std::shared_ptr<const Release> before = Get(key);
  Release after = *before;
  journal::Change change;
  bool behind = false;
  {
    const std::scoped_lock lock(mutex_);
    const auto unsaved = backlog_.find(key);
    behind = unsaved != backlog_.end();
    if (behind) change = unsaved->second;
  }
  BELAY_RETURN_IF_ERROR(edit(after, change));
  const bool changed = after != *before;
  if (!changed && change.events.empty() && !behind) return absl::OkStatus();
  if (changed) change.release = after;

  const absl::Status committed = Commit(key, change);
  const bool stands = committed.ok() || !must_be_saved;
  {
    const std::scoped_lock lock(mutex_);
    if (committed.ok()) {
      backlog_.erase(key);
    } else if (stands) {
      Bound(change, after);
      backlog_[key] = std::move(change);
    }
    if (changed && stands) releases_[key] = std::make_shared<const Release>(std::move(after));
    metrics_.SetJournalHealthy(backlog_.empty() && committed.ok());
  }
  if ((changed && stands) || behind == committed.ok()) on_change_(key);
  return stands ? absl::OkStatus() : WithContext(committed, "the journal cannot be written");
}

absl::Status Releases::Commit(const ReleaseKey& key, const journal::Change& change) {
  absl::Status status = journal_.Commit(change);
  metrics_.SetJournalSize(journal_.SizeBytes());
  if (!status.ok()) {
    metrics_.CountJournalError();
    spdlog::error("the journal cannot be written, for {}: {}", ToString(key), Message(status));
  }
  return status;
}

}  // namespace belay::runtime
