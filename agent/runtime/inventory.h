// What belay knows of the cluster's releases: the journal's memory, brought up to date from the API server.
// Thread-safe. In the agent a Follower keeps it current; elsewhere callers refresh what they need.
#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "agent/base/shared_reads.h"
#include "agent/helm/secret.h"
#include "agent/kube/client.h"
#include "agent/kube/discovery.h"
#include "agent/model/claims.h"
#include "agent/model/snapshot.h"
#include "agent/runtime/engines.h"
#include "agent/runtime/releases.h"
#include "agent/runtime/resources.h"
#include "agent/runtime/rules.h"

namespace belay::runtime {

inline constexpr int kDefaultKeptRevisions = 25;

// The resourceVersions of a release's records, by revision.
using ListedVersions = std::map<int, std::string>;

class Inventory {
 public:
  // Called with a release whose snapshot may have changed, or with an empty key when any may have.
  // It must return at once and not call the inventory.
  using Listener = std::function<void(const ReleaseKey&)>;
  // The listener is not called once this is destroyed.
  using Subscription = std::shared_ptr<void>;

  Inventory(kube::Client client, journal::Journal& journal, telemetry::Metrics& metrics, int kept_revisions);

  // These read memory alone.
  ReleaseSnapshot Get(const ReleaseKey& key) const;
  // Sorted by key.
  std::vector<ReleaseSnapshot> All() const;
  std::shared_ptr<const Claims> claims() const;

  // Get, with the engine asked during the call.
  ReleaseSnapshot GetWithFreshIntent(const ReleaseKey& key) const;

  // Reads the release's records and permits, and the policies.
  absl::Status Refresh(const ReleaseKey& key);
  // The same for every release of `ns`, or of the cluster when it is empty.
  absl::Status RefreshNamespace(const std::string& ns);
  // Reads the engine's object for a tracked release, or for a name that no Helm release has. `with_sync` is
  // as in Tracker::Read.
  absl::Status RefreshTracked(const ReleaseKey& key, kube::DiscoveryCache& discovery, bool with_sync = true);
  // Makes sure that this version of a record, or a later one, has been read.
  absl::Status CatchUp(const RecordVersion& version);
  // Reads these records, whether or not they exist. A record in `listed` may be read as of that version or
  // any later one, so the caller must be watching for changes since.
  absl::Status Fetch(const ReleaseKey& key, const std::set<int>& revisions,
                     const ListedVersions& listed = {});
  absl::Status RefreshPolicies();
  absl::Status RefreshPermits(const std::string& ns);
  void SetClaims(Claims claims);
  // Sets each release's level and binding anew, as after a change in an engine.
  void ClassifyAll();
  // Tells every listener that any snapshot may have changed.
  void AnnounceAll() const { Announce({}); }

  // The records that differ from `live`, which is all of them in `ns` (in the cluster when it is empty).
  std::map<ReleaseKey, std::set<int>> Outdated(const std::vector<nlohmann::json>& live,
                                               const std::string& ns) const;

  // The journal's copy of a record.
  absl::StatusOr<helm::Secret> ReadCopy(const ReleaseKey& key, const std::string& body_id) const;

  // These fail, and change nothing, when the journal cannot be written. Times are filled in.
  absl::Status Record(Event event);
  absl::Status BeginRemoval(const ReleaseKey& key, Removal removal);
  absl::Status EndRemoval(const ReleaseKey& key, const std::string& why);
  // Like Record, but kept in memory while the journal cannot be written.
  void Note(Event event);
  // Notes that whoever left `revision` pending or uninstalling has stopped.
  void NoteWriterGone(const ReleaseKey& key, int revision);
  // Notes that an uninstall was refused while `engine` no longer wanted the release.
  void NoteUninstallTried(const ReleaseKey& key, const std::string& engine);

  [[nodiscard]] Subscription Subscribe(Listener listener);

  Releases& releases() { return releases_; }
  Engines& engines() { return engines_; }
  const Rules& rules() const { return rules_; }

 private:
  void Announce(const ReleaseKey& key) const;
  void Classify(Release& release, journal::Change& change) const;
  absl::Status FetchBatch(const ReleaseKey& key, const std::vector<int>& revisions,
                          const ListedVersions& listed);
  absl::Status RefreshRules(const std::string& ns);

  const kube::Client client_;
  journal::Journal& journal_;
  const int kept_revisions_;
  Releases releases_;
  Rules rules_;
  Engines engines_;
  SharedReads<std::string> rule_reads_;  // By namespace.
  SharedReads<ReleaseKey> record_reads_;
  std::array<std::mutex, 32> tracked_locks_;
  mutable std::mutex claims_mutex_;
  std::shared_ptr<const Claims> claims_ = std::make_shared<const Claims>();
  mutable std::mutex listeners_mutex_;
  std::list<Listener> listeners_;
};

}  // namespace belay::runtime
