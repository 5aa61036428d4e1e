// Takes the cluster from what is live to a revision's manifest, and checks that it got there.
//
// Helm computes its patches and prunes from one record, the base. Where that record is wrong about the
// cluster, belay corrects its manifest for as long as Helm runs.
#pragma once

#include "agent/operations/apply/attempt.h"
#include "agent/operations/apply/changes.h"

namespace belay::operations {

struct Convergence {
  bool server_side = false;
  bool force_conflicts = false;
  // The revision whose record can be corrected. 0 for an install, and for a rollback to the base itself:
  // belay then patches the objects of `baseline` after Helm.
  int base = 0;
  Objects baseline;                                // What the base must list instead. Null leaves one out.
  std::map<ObjectRef, std::vector<json>> earlier;  // See Earlier::versions.
  std::set<ObjectRef> existing;                    // The target's objects that Helm will not create.
  std::set<std::string> engines;                   // See DriftFinder.
  std::string applier;                             // See Drift.
  std::vector<Sighting> pruned;                    // Helm deletes these,
  std::vector<Sighting> leftovers;                 // and belay these.
  std::vector<ObjectRef> taken;                    // By --take-ownership.
};

// Adds Helm's own step to `plan`, with those around it. Nothing is added to a refused plan.
void AddSteps(const Convergence& convergence, std::string what, std::string why, v1::Plan& plan);

// As RunAttempt. It fails with no `revision` when Helm succeeded and the cluster does not match.
Outcome Converge(Context& context, const Caller& caller, const ReleaseKey& key, const HelmProgram& helm,
                 HelmCall call, const Convergence& convergence, Execution& execution, int rollback_to = 0);

}  // namespace belay::operations
