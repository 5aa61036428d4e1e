// Leave for something of a release to go. Only agent/core/removal.cc makes one.
#pragma once

#include "agent/model/object.h"

namespace belay {

// Whose word, or which rule, allows a removal.
struct Authority {
  enum class Kind : std::uint8_t {
    kEngineLeft,  // It deletes the records on purpose. `name` is its reason.
    kEngineUnwanted,
    kEngineReinstall,
    kPermit,
    kConfirmedPlan,
    kLetGo,
    kRecordAnnotation,
    kObserved,
    kNotEnforcing,
    kNamespaceDeleted,
    kHarmless,       // The state of the release shows that the object's deletion loses nothing.
    kFailedInstall,  // A first install has just failed, and made all that it has.
  };

  Kind kind = Kind::kEngineLeft;
  std::string name;  // Of the permit or the engine, or the reason that a person gave.

  // Data goes only by a person's word, or with the failed install that has just made it.
  bool by_person() const {
    return kind == Kind::kPermit || kind == Kind::kConfirmedPlan || kind == Kind::kRecordAnnotation;
  }
  bool operator==(const Authority&) const = default;
};

// Such as "permit shop-x7k2p". The journal stores this text, so it must not change.
std::string ToString(const Authority& authority);
// The inverse. Any other text is an engine's reason.
Authority ParseAuthority(std::string_view text);

// An uninstall, teardown or let-go that was allowed to begin.
struct Removal {
  std::string install;
  int revision = 0;  // The newest when it began.
  Authority authority;
  std::string who;
  Time began{};
  bool let_go = false;       // The objects were meant to stay.
  bool covers_data = false;  // Its data objects may go too.
  // What a teardown traced through objects that it then deletes, so that a later one still finds it.
  std::vector<Sighting> traced;
  bool handed_over = false;       // For a tracked release: its engine may now delete what is left.
  std::vector<Sighting> objects;  // The data that it covers, as far as that was known when it was allowed.
  // When the person gave their word, if it must not reach what was made between then and `began`.
  std::optional<Time> confirmed;

  // It covers other data that was created by this time.
  Time covers_until() const { return confirmed.value_or(began); }
  bool operator==(const Removal&) const = default;
};

}  // namespace belay
