// What it takes to make a stuck release upgradable. No step can uninstall: the type has no such member.
#pragma once

#include <variant>

#include "agent/model/object.h"
#include "agent/model/record.h"

namespace belay {

// A delete hook's Job or Pod, as it is in the cluster.
struct HookRun {
  LiveObject object;
  bool started = false;  // One of its containers ran, or may have.
  bool running = false;
  bool suspended = false;
  bool failed = false;
  bool succeeded = false;
};

struct ApiChange {
  ObjectRef ref;
  std::string
      to;  // Such as "policy/v1". Empty when no version serves the kind: the object leaves the manifest.
  std::string from;
};

namespace repair {

// Stops the hook without ending it, which a waiting Helm could take for success.
struct SuspendHook {
  HookRun job;
};

// Fails the Job without running it, so that any Helm still waiting gives up, and then deletes it.
struct RetireHook {
  HookRun job;
};

struct SetStatus {
  int revision = 0;
  HelmStatus from = HelmStatus::kUnknown;
  HelmStatus to = HelmStatus::kUnknown;
};

// Gives a failed revision the status from which its engine upgrades it in place.
struct MarkForRetry {
  int revision = 0;
  HelmStatus to = HelmStatus::kUnknown;
};

// Relabels a record so that Helm does not find it, or does again.
struct SetAside {
  int revision = 0;
  bool aside = true;
};

// Takes the name of the first revision's Secret, which Helm has pruned, so that no install can begin while
// Helm finds no records. It goes with the record of revision `owner`.
struct BlockInstall {
  int owner = 0;
};

struct RestoreRecord {
  int revision = 0;
  std::string body_id;
  HelmStatus status = HelmStatus::kUnknown;
};

// Copies revision `base` to a new one whose manifest names only APIs that are served.
struct ReplaceApis {
  int base = 0;
  int revision = 0;
  std::vector<ApiChange> changes;
};

}  // namespace repair

struct RecoveryStep {
  std::variant<repair::SuspendHook, repair::RetireHook, repair::SetStatus, repair::RestoreRecord,
               repair::ReplaceApis, repair::MarkForRetry, repair::SetAside, repair::BlockInstall>
      action;
  std::string what;
  std::string why;
};

struct RecoveryPlan {
  std::vector<RecoveryStep> steps;
  std::vector<std::string> notes;
  std::string blocked;  // Why the release stays stuck after the steps; empty when it does not.
};

}  // namespace belay
