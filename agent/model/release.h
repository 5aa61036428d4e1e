// Everything that belay remembers of a release. The journal stores this value whole.
#pragma once

#include "agent/model/common.h"
#include "agent/model/desired.h"
#include "agent/model/ledger.h"
#include "agent/model/object.h"
#include "agent/model/permit_note.h"
#include "agent/model/record.h"
#include "agent/model/removal.h"
#include "agent/model/trash.h"

namespace belay {

// In rising order of protection.
enum class Level : std::uint8_t { kObserved, kManaged, kProtected };

std::string_view ToString(Level level);
inline std::optional<Level> ParseLevel(std::string_view text) { return ParseEnum(text, Level::kProtected); }

// What became of a revision's Secret.
enum class Presence : std::uint8_t {
  kLive,
  kCorrupt,  // The Secret exists, and cannot be read.
  kMissing,  // Deleted, with no newer revision since: lost, or about to be pruned.
  kPruned,   // Deleted, and history has moved on.
};

std::string_view ToString(Presence presence);

// The journal's copy of a record.
struct Body {
  std::string id;     // Sha256Hex(bytes)
  std::string bytes;  // From helm::Pack.
};

struct Revision {
  // As last read. Only the few revisions that Helm can still act on keep their `contents`.
  Record record;
  Presence presence = Presence::kLive;
  bool good = false;         // It was deployed.
  bool writer_gone = false;  // Whoever left it in its present status is known to have stopped.
  HelmStatus before_uninstall = HelmStatus::kUnknown;
  std::string fault;          // Why a corrupt record cannot be read.
  std::string body_id;        // The journal's copy of the Secret. Fixed once `good`; empty if never readable.
  bool in_ledger = false;     // Helm has moved on from it, and the ledger has what it listed.
  bool outdated = false;      // Its Secret must be read again, even if that has not changed.
  std::string namespace_uid;  // Of the Namespace in which its Secret was seen. Format 1 has none.

  bool operator==(const Revision&) const = default;
};

inline bool HasSecret(const Revision& revision) {
  return revision.presence == Presence::kLive || revision.presence == Presence::kCorrupt;
}

// The guard's latest refusal for the sake of a release that an engine manages.
struct Refused {
  Time since{};  // The first of a series.
  Time last{};   // To the minute.
  std::string who;
  std::string action;  // As ActionOf gives it.
  std::string way_on;  // As KeepCommand does.
  bool uninstall = false;
  int revision = 0;            // The newest at the time,
  std::string record_version;  // and its resourceVersion.

  bool operator==(const Refused&) const = default;
};

// The engine that manages one install of a release.
struct Binding {
  std::string engine;
  std::string install;
  Intent intent = Intent::kUnknown;         // The last that was known. It is never consent.
  std::map<std::string, std::string> memo;  // The adapter's own; see Desired.
  bool uninstall_tried = false;             // One that the engine needs was refused, and is unanswered.
  Time since{};                             // When the intent was first seen.
  std::optional<Refused> refused;           // Since then, and since the last revision that was deployed.

  bool operator==(const Binding&) const = default;
};

// A release that has no Helm records, because its engine marks the objects and lists them itself.
struct Tracking {
  ManifestObject source;  // The engine's object, whose deletion ends the release.
  std::string install;    // That object's UID.
  Time created{};
  bool present = false;                 // It exists.
  bool trusted = false;                 // Only the engine's administrators can write it.
  int renders = 1;                      // How many separate renders make up the manifest.
  bool keeps_all = false;               // Its objects are to outlive it, unless they say otherwise.
  bool needs_person = false;            // Likewise, each deletion needs confirming in the engine.
  std::string id;                       // What the marks call the release.
  std::string label;                    // The label that holds `id`. Empty when an annotation does.
  std::string installation;             // Which of several installations of the engine, if it says.
  std::vector<ManifestObject> objects;  // All that it lists now, synced or not. Hooks are left out.
  std::string keep_label;               // KEY=VALUE, if it spares an object for that and not for Helm's keep.
  std::string keep_annotation;          // The same, where it takes an annotation.

  bool operator==(const Tracking&) const = default;
};

struct Release {
  ReleaseKey key;
  std::vector<Revision> revisions;  // Oldest first; may span installs.
  Level level = Level::kObserved;
  Ledger ledger;
  std::optional<Removal> removal;
  Time changed{};  // When a record last appeared, changed status or went.
  std::optional<Binding> binding;
  std::optional<Tracking> tracking;
  Trash trash;
  // Set when Helm's marks on its objects are not its key; see core::UpdateMark.
  std::optional<ReleaseKey> other_mark;
  std::vector<PermitNote> permits;  // Oldest first; they span installs.

  // What Helm's marks on its objects say. It has no namespace while no marks can be the release's.
  const ReleaseKey& mark() const { return other_mark ? *other_mark : key; }
  // The newest revision that Helm can read, or null.
  const Revision* Newest() const;
  // That one, else the newest in the journal, or null.
  const Revision* NewestKnown() const {
    return Newest() != nullptr || revisions.empty() ? Newest() : &revisions.back();
  }
  // The status of Newest, or kUnknown.
  HelmStatus Status() const;
  // The newest live revision whose status is deployed, or null.
  const Revision* Deployed() const;
  // The newest good revision, live or not, or null.
  const Revision* LastGood() const;
  // The newest revision with this number, live or not, or null.
  const Revision* Find(int number) const;
  const DataObject* FindData(const ObjectRef& ref) const;
  // Whether any Secret exists, readable or not. For a tracked release, whether its engine's object does.
  bool HasRecords() const;
  bool IsInstalled() const { return HasRecords() && (tracking || Status() != HelmStatus::kUninstalled); }
  // False for a release of which belay has only the name.
  bool IsKnown() const { return !revisions.empty() || tracking; }

  bool operator==(const Release&) const = default;
};

// Of every body that the journal must hold for it.
std::set<std::string> BodyIds(const Release& release);

}  // namespace belay
