// What belay needs of an engine that keeps no Helm records, and so is the only source for its releases.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/kube/client.h"
#include "agent/kube/discovery.h"
#include "agent/model/tracked.h"
#include "agent/runtime/adapter.h"

namespace belay::runtime {

// What the journal keeps of one sync.
struct SyncCopy {
  std::string manifest;
  json source;  // What Tracker::RequestSync needs in order to return to it.
};

class Tracker : public Adapter {
 public:
  struct Reading {
    Observation observation;
    std::optional<SyncCopy> copy;  // Of `observation.synced`, unless the release has it already.
  };

  // How the engine names things, for rights and for messages.
  struct Terms {
    GroupKind kind;  // Of its object for a release.
    std::string plural;
  };
  virtual const Terms& terms() const = 0;
  bool Tracks(const Release& release) const {
    return release.tracking && release.tracking->source.ref.group_kind() == terms().kind;
  }
  // What the marks of `object` call the release that tracks it, or nothing.
  virtual std::string TrackedBy(const json& object) const = 0;

  // From memory: each release, with a text that changes whenever reading it again could show something new.
  virtual absl::StatusOr<std::map<ReleaseKey, std::string>> Versions() const = 0;
  // From the engine's API server, and the cluster's. Empty when the engine has no such release.
  // Without `with_sync` it reads no more than a level and a guard need.
  virtual absl::StatusOr<std::optional<Reading>> Read(const Release& release, kube::DiscoveryCache& discovery,
                                                      bool with_sync) const = 0;
  virtual TrackingMarks DescribeMarks() const = 0;
  // `object` needs only its metadata.
  virtual Marks ReadMarks(const Tracking& tracking, const json& object, const GroupKind& kind) const = 0;
  // The release that the marks of `object` name, as far as they show it, if belay may not have read it.
  virtual std::optional<Release> Presume(const json& object) const = 0;

  // Asks the engine to sync `source` again, with `caller`'s rights where the engine is in the same cluster.
  // FailedPrecondition, with the reason, when the engine would undo it or is busy.
  virtual absl::Status RequestSync(const Tracking& tracking, const json& source, const kube::Client& caller,
                                   const std::string& who, bool dry_run) const = 0;
  // Has the engine look at the release now, and go on with a deletion that was held. `confirmed` passes on a
  // person's word for that deletion.
  virtual absl::Status Prompt(const Tracking& tracking, bool confirmed) const = 0;
  // The merge patch after which the engine no longer finds an object, until it deploys it again. Null when
  // there is none.
  virtual json SetAsidePatch() const { return nullptr; }
};

}  // namespace belay::runtime
