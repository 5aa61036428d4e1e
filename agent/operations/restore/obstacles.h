// What stands in the way of a restore's claims and Secrets, and how it is moved aside.
#pragma once

#include "agent/operations/restore/writer.h"

namespace belay::operations::restore {

struct Obstacles {
  struct Claim {
    LiveObject object;
    std::string volume;     // Empty until it is bound.
    ReleaseKey release;     // The one that has it, or else the one that is restored.
    bool keep = false;      // It, its volume or a resource that goes with it is marked to be kept.
    bool retained = false;  // Its volume's reclaim policy is Retain.
  };

  std::vector<Claim> claims;
  // Those that made the claims anew. Each is made again after the old claims, so that its operator adopts
  // them.
  std::vector<LiveObject> resources;
  std::vector<ObjectRef> workloads;  // Deployments and StatefulSets to stop.
  // Those that only read a Secret which is replaced. One may be the operator, which must see its resource go.
  std::vector<ObjectRef> readers;
  std::vector<LiveObject> pods;  // That use the claims, and that a controller makes again.
  std::vector<LiveObject> bare_pods;
  std::vector<ObjectRef> stopped;   // The workloads that a restore of the release has stopped already.
  std::vector<LiveObject> garbage;  // As in garbage.h.

  std::vector<ObjectRef> ToStop() const {
    std::vector<ObjectRef> all = workloads;
    Append(all, readers);
    return all;
  }
};

absl::StatusOr<Obstacles> FindObstacles(const Context& context, const Writer& writer, const Draft& draft);

// Stops the workloads, and deletes the rest under a permit. Returns once they have gone. Each bound claim's
// volume is marked for the trash first.
absl::Status MoveAside(Context& context, const Caller& caller, const Writer& writer, const Draft& draft,
                       const Obstacles& obstacles, Execution& execution);
// Gives a workload back the replicas that it had.
absl::Status Start(const Writer& writer, const ObjectRef& workload);
// So that what allowed the loss cannot allow it again.
absl::Status EndPermits(Context& context, const ReleaseKey& key);

}  // namespace belay::operations::restore
