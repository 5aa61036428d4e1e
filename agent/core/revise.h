// Decisions on the revisions that belay itself asks Helm to make.
#pragma once

#include "agent/model/common.h"
#include "agent/model/release.h"

namespace belay::core {

// The release as Helm will find it once recovery has restored and unlocked its records.
Release AsMended(Release release);

// The revision whose manifest an upgrade starts from, or null when Helm would install.
const Revision* UpgradeBase(const Release& release);

// Whether a rollback can have this revision as its target.
bool CanReturnTo(const Release& release, const Revision& revision);

// With the agent down an uninstall's status write is refused, so the objects may be the only sign of it.
bool DamagedByUninstall(const Release& release, const Revision& newest,
                        const std::vector<ObjectRef>& missing);

struct RollbackTarget {
  const Revision* revision = nullptr;
  std::string refusal;  // Why there is none.
};

// `requested` is 0 for the default. `missing` holds the newest revision's objects that are gone.
RollbackTarget ChooseRollback(const Release& release, int requested, const std::vector<ObjectRef>& missing);

// A version other than the target's that may have touched the release's data since it was last sound, or
// empty. A failed revision counts: it may have run a migration.
std::string VersionLeftBehind(const Release& release, const Revision& target);
// The app version, or the chart's own when it declares none.
std::string SoftwareVersion(const Record& record);

// One run of Helm, as known before it starts.
struct Attempt {
  int revision = 0;     // The one that it will make.
  int rollback_to = 0;  // 0 for an install or an upgrade.
  std::string operation;
  Time started{};
};

// Whether `attempt` made `record`, whose Secret has `operation_label`. Helm copies labels to later revisions,
// and a rollback takes none, so the label alone cannot tell.
bool MadeBy(const Attempt& attempt, const Record& record, const std::string& operation_label);

}  // namespace belay::core
