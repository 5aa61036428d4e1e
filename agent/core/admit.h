// The guard's verdicts. Each looks at one request from the snapshot of one release.
#pragma once

#include "agent/core/consent.h"
#include "agent/core/refused_uninstalls.h"
#include "agent/model/snapshot.h"
#include "agent/model/tracked.h"

namespace belay::core {

struct Verdict {
  std::optional<Denial> denial;
  std::optional<Consent> consent;  // Set when what passes is something that the guard covers.
  bool begins_removal = false;
  bool writer_gone = false;  // The request shows that whoever left the release stuck has moved on.
  bool repeat = false;       // A later request of an attempt that was reported already.
  bool unwanted = false;     // For a refused uninstall: the engine cannot go on without it.

  bool allowed() const { return !denial; }
  // Otherwise the release is read again and judged anew: a permit, or a revision, may be a moment old.
  bool StandsFromMemory() const { return repeat || (allowed() ? !consent : denial->leaves_object()); }
};

enum class Verb : std::uint8_t { kCreate, kUpdate, kDelete };

struct ObjectRequest {
  Verb verb = Verb::kDelete;
  LiveObject object;             // As it exists; for a create, as it would.
  bool orphaning = false;        // A delete that leaves dependants in place.
  bool by_uid = false;           // A delete with a UID precondition, which Helm never sends.
  std::optional<int> instances;  // Of a CRD, when they could be counted.
  bool by_belay = false;
  bool cascading = false;       // A delete that names a propagation policy, as a tracking engine's always do.
  Marks marks;                  // What the object says to the engine that tracks the release, if one does.
  bool by_helm = false;         // It is a delete that one of the release's HelmRuns announced.
  bool recycled = false;        // The revision that replaces this hook was allowed to.
  bool node_gone = false;       // It is a claim or a volume that only a Node which is gone could use.
  bool resources_gone = false;  // None of its ResourcesLeftIn exists any longer.
  bool retained = false;        // It is a volume marked keep, whose reclaim policy is Retain.
  std::set<ObjectRef> kept;     // What it would take along that a fresh read showed to be marked keep.
};

// `by_belay`, here and above, says that a request has belay's field manager or a UID precondition. It is
// never consent: it only tells a teardown's requests from those of the uninstall that it holds off.

// An update that turns the record `before` into `written`. `cleans_up` is CleanUpOf's word.
Verdict AdmitRecordUpdate(const ReleaseSnapshot& snapshot, const LiveObject& before, const Record& written,
                          RefusedUninstalls& attempts, bool by_belay = false, bool cleans_up = false);

struct RecordDelete {
  LiveObject record;
  int revision = 0;
  bool objects_stand = false;  // An object that an uninstall would delete was just seen to exist.
  bool by_belay = false;
};

Verdict AdmitRecordDelete(const ReleaseSnapshot& snapshot, const RecordDelete& request,
                          RefusedUninstalls& attempts);

// The objects that Helm would prune if it stored and applied `next`.
std::vector<ObjectRef> Dropped(const Release& release, const Record& next);

// The hooks that Helm would delete, if they exist, in order to run them for `next`.
std::vector<ObjectRef> Recycled(const Release& release, const Record& next);

// The creation of the record `next`. `dropped` holds those of Dropped() and Recycled() that exist and may be
// data.
Verdict AdmitRevision(const ReleaseSnapshot& snapshot, const Record& next,
                      const std::vector<ObjectRequest>& dropped);

// Whether AdmitObject could refuse a request on `object` for this release's sake.
bool Concerns(const Release& release, const LiveData& live, const LiveObject& object);

// Whether the deletion of `ref` may be the prune of a revision that is under way.
bool IsBeingPruned(const Release& release, const ObjectRef& ref);

// Such a request is judged afresh, like one that uses consent.
bool StartsDeleteHook(const Release& release, const ObjectRequest& request);

// A request on anything but a record, whichever source the release has.
Verdict AdmitObject(const ReleaseSnapshot& snapshot, const LiveData& live, const ObjectRequest& request,
                    RefusedUninstalls& attempts);

}  // namespace belay::core
