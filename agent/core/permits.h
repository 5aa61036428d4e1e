// A permit's life: what the journal's memory and the policies make of it, and what is journaled of it.
#pragma once

#include "agent/core/removal.h"

namespace belay::core {

// The permit as it counts. One that repeats an earlier permit's manifest is that permit again, with its
// install, its creation time and its end. A policy's cap runs from that time.
Permit InEffect(Permit permit, const Release& release, const Settings& settings);

// These take a permit of the snapshot.
PermitState StateOf(const Permit& permit, const ReleaseSnapshot& snapshot);
// Whether an uninstall that began under it can still be called off.
bool HasOpenRemoval(const Permit& permit, const Release& release);

// By UID, the permits that this process has seen exist, each with whoever asked to delete it.
using SeenPermits = std::map<std::string, std::string>;

// The next thing that the journal lacks about the release's permits. The snapshot must be fresh.
std::optional<decision::NotePermit> NextPermitNote(const ReleaseSnapshot& snapshot, const SeenPermits& seen);

// Adds or replaces the note, and drops the oldest of those that no longer matter.
void KeepPermitNote(const PermitNote& note, const ReleaseSnapshot& snapshot, Release& release);

}  // namespace belay::core
