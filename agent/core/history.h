// Folds what was read from a release's Secrets into what belay remembers of it.
#pragma once

#include "agent/model/event.h"
#include "agent/model/release.h"

namespace belay::core {

// One Secret, just read. With neither `record` nor `fault`, it does not exist.
struct Reading {
  int revision = 0;
  std::optional<Record> record;
  std::string body_id;  // Names the copy to journal, should the result refer to it.
  std::string fault;
  std::string uid;  // These two identify a Secret that has a fault.
  std::string resource_version;
};

// Updates `release` and returns what happened. A good revision's body is never replaced.
std::vector<Event> Observe(Release& release, std::vector<Reading> readings, Time now);

// Keeps every revision that has a Secret, the last good one, and the newest `keep` others.
// Drops the object lists that no decision reads.
void Trim(Release& release, int keep);

inline bool WasLetGo(const Release& release) {
  return release.removal && release.removal->let_go && !release.HasRecords();
}

// Whether a release that is gone has been remembered for long enough.
bool MayForget(const Release& release, Time now);

// Whether this very version of a record's Secret has been read.
bool HasRecord(const Release& release, const LiveObject& secret);

// Helm's newest record, or the journal's last when none is left. Null when no record could ever be read.
const Revision* LastRevision(const Release& release);

// Changes when someone installs or upgrades the release, and not when its records are deleted.
std::string VersionOf(const Release& release);

// The install of the newest live revision, else of the newest known one.
std::string CurrentInstall(const Release& release);

}  // namespace belay::core
