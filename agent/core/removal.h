// Begins, widens and ends removals. Nothing else makes a Removal, or says what one covers.
#pragma once

#include <absl/status/status.h>

#include <variant>

#include "agent/model/event.h"
#include "agent/model/snapshot.h"

namespace belay::core {

namespace decision {

struct Authorize {
  std::string version;  // As in VersionOf: the install and revision that were judged or planned for.
  // Empty for whatever consent the release has, with `engine` as its engine's fresh word.
  std::optional<Authority> authority;
  std::string who;
  std::vector<Sighting> objects;  // The data in a confirmed plan, or that a failed install made.
  Desired engine;
  std::optional<Time> asked;      // When the request came. What is newer may be another install's.
  std::optional<Time> confirmed;  // As in Removal.
};

struct EndRemoval {
  std::string why;
};

// Data is being restored, and the removal that took it must not take it, or its Namespace, again.
struct GuardDataAgain {};

// Adds to Removal::traced.
struct Trace {
  std::string version;
  std::vector<Sighting> objects;
};

// Lets a tracked release's engine delete what is left.
struct HandOver {
  std::string version;
};

// The agent is answering the uninstall that the engine tried, and does so again only after the next.
struct AnswerUninstall {};

// A step in a permit's life. The note and the event are one commit, so that each step is journaled once.
struct NotePermit {
  PermitNote note;
  std::optional<Event> event;
};

}  // namespace decision

// What takes effect only once the journal has it. An Event is the note that precedes an action.
using Decision =
    std::variant<decision::Authorize, decision::EndRemoval, decision::GuardDataAgain, decision::Trace,
                 decision::HandOver, decision::AnswerUninstall, decision::NotePermit, Event>;

// Changes `release`, a copy of the snapshot's, and adds the events. Aborted when the release is no longer the
// one that was meant; PermissionDenied when there is no consent.
absl::Status Decide(const ReleaseSnapshot& snapshot, const Decision& decision, Release& release,
                    std::vector<Event>& events);

// For a removal that covers data. It covers a `kept` object only by a plan that showed it.
bool Covers(const Removal& removal, const LiveObject& object, bool kept = false);

}  // namespace belay::core
