// Every release in memory, written through to the journal. Thread-safe.
#pragma once

#include <absl/status/status.h>

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "agent/journal/journal.h"
#include "agent/model/release.h"
#include "agent/telemetry/metrics.h"

namespace belay::runtime {

class Releases {
 public:
  // Changes a copy of the release, and adds the bodies and events that go with that. Edits of one release
  // run one at a time, and must not start another.
  using Edit = std::function<absl::Status(Release&, journal::Change&)>;

  Releases(journal::Journal& journal, telemetry::Metrics& metrics,
           std::function<void(const ReleaseKey&)> on_change);

  absl::Status Load();

  // Never null: an unknown release has its key and nothing else.
  std::shared_ptr<const Release> Get(const ReleaseKey& key) const;
  // Sorted by key.
  std::vector<std::shared_ptr<const Release>> All() const;

  // For facts. They stand in memory even when the journal fails, and SaveBacklog writes them later.
  absl::Status Observe(const ReleaseKey& key, const Edit& edit);
  // For decisions. They take effect only once they are on disk.
  absl::Status Decide(const ReleaseKey& key, const Edit& edit);
  absl::Status Forget(const ReleaseKey& key);

  // Imports into the journal while no edit runs, and takes up the result.
  absl::StatusOr<journal::ImportReport> Import(std::istream& input);

  // Whether the journal has everything.
  bool saved() const;
  absl::Status SaveBacklog();

 private:
  std::mutex& EditLock(const ReleaseKey& key);
  absl::Status Apply(const ReleaseKey& key, const Edit& edit, bool must_be_saved);
  absl::Status Commit(const ReleaseKey& key, const journal::Change& change);

  journal::Journal& journal_;
  telemetry::Metrics& metrics_;
  const std::function<void(const ReleaseKey&)> on_change_;
  std::array<std::mutex, 32> edit_locks_;
  mutable std::mutex mutex_;
  std::map<ReleaseKey, std::shared_ptr<const Release>> releases_;
  std::map<ReleaseKey, journal::Change> backlog_;
};

}  // namespace belay::runtime
