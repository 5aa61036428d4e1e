// What follows from an engine's wish for a release, whichever engine it is.
#pragma once

#include "agent/core/diagnose.h"
#include "agent/model/event.h"
#include "agent/model/snapshot.h"

namespace belay::core {

// Of the answers of the engines that claim a release, the one that keeps most.
Desired ChooseAnswer(std::vector<Desired> answers);

// Ends a binding that an earlier install of the release made.
void DropStaleBinding(Release& release);

// Remembers the engine's word. Returns the change of intent, if any.
std::optional<Event> Bind(Release& release, const Desired& desired, Time now);

// What explains a release with no records, if its engine meant them to go.
std::optional<Authority> UnseenEngineRemoval(const ReleaseSnapshot& snapshot);

// True when the newest revision is pending or uninstalling, its engine left it so, and that attempt has
// ended. This outranks Desired::working, which an engine that has restarted shows too.
bool EngineWriterGone(const ReleaseSnapshot& snapshot);

// No problem when the release is as its engine wants it. The state is kHeld for a hold.
Diagnosis Disagree(const ReleaseSnapshot& snapshot);

// Diagnose and Disagree together, as people are told.
Diagnosis Assess(const ReleaseSnapshot& snapshot);

enum class Command : std::uint8_t { kApply, kRollback, kLetGo, kDelete };

struct Objection {
  std::string text;      // Empty when the engine has no bearing on the command.
  bool refuses = false;  // Otherwise it is a warning.
};

// Whether the engine would undo a person's command. `revision` is the one that a rollback names, or 0.
Objection EngineObjection(const ReleaseSnapshot& snapshot, Command command, int revision = 0);

}  // namespace belay::core
