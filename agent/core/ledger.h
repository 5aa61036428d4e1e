// Keeps a release's ledger in step with its revisions and with the cluster.
#pragma once

#include "agent/model/live_data.h"
#include "agent/model/policy.h"
#include "agent/model/release.h"

namespace belay::core {

void UpdateLedger(Release& release, const Settings& settings, const LiveData& live);

// Whether UpdateLedger could find something else in `after` than in `before`.
bool BearsOnLedger(const Release& release, const LiveData& before, const LiveData& after);

// For a new install, after a removal that finished. `first` is its first record, if it has records.
void ClearLedger(Release& release, const Record& first = {});

// Whether a revision names the object, as far as the ledger remembers.
bool EverListed(const Release& release, const ObjectRef& ref);

// All of those.
ObjectSet ObjectsListed(const Release& release);

}  // namespace belay::core
