// The guard's verdicts on data, as admit.cc needs them. For this folder only.
#pragma once

#include "agent/core/admit.h"

namespace belay::core {

using Reason = Denial::Reason;

Verdict Refuse(const Release& release, Reason reason, std::vector<Denial::Object> objects = {});

// The newest revision's hook that `object` stands for, or null.
const Hook* FindLiveHook(const Release& release, const LiveObject& object);
// Helm deletes and re-creates such a hook as a matter of course.
bool ServesWorkInProgress(const Hook& hook, HelmStatus status);

// Keeps the release's own Helm from deleting what is no longer the release's to delete.
Verdict AdmitHelmDelete(const ReleaseSnapshot& snapshot, const LiveObject& object);
// A Namespace or a CRD that the release needs stays while the release does.
Verdict AdmitNeeded(const ReleaseSnapshot& snapshot, const LiveObject& object);
// It has neither denial nor consent when the object is not the release's data, and holds none of it.
Verdict AdmitDataDelete(const ReleaseSnapshot& snapshot, const LiveData& live, const ObjectRequest& request);
// Withdraws the consent in `verdict` unless permits name all that the object takes along and is marked keep.
Verdict HonourKeepMarks(const ReleaseSnapshot& snapshot, const ObjectRequest& request, Verdict verdict);

}  // namespace belay::core
