// What an engine that keeps no Helm records shows of a release. See Release::tracking.
#pragma once

#include "agent/model/release.h"

namespace belay {

// Where an engine puts its marks, for the rules that run inside the API server.
struct TrackingMarks {
  std::string id_annotation;                 // It has Tracking::id before its first colon.
  std::vector<std::string> instance_labels;  // The usual values of Tracking::label.
  std::string hook_annotation;               // It lists a hook's events, with commas between them.
  std::vector<std::string> delete_events;    // Those of a deletion.
  std::vector<GroupKind> hook_runners;       // The kinds of hook that run something.
};

// What one object's metadata says to the engine that tracks a release.
struct Marks {
  bool tracked = false;       // The engine deletes it along with the release.
  bool own = false;           // The marks were made for this object, and not copied from another.
  bool recycled = false;      // A hook that every sync makes anew.
  bool delete_hook = false;   // It runs when the release is deleted.
  bool delete_only = false;   // And at no other time.
  bool kept = false;          // It is to outlive the release.
  bool never_pruned = false;  // It stays when the release no longer lists it.
  bool needs_person = false;  // The engine deletes it only once someone has confirmed that.
};

// The engine's object for a release, just read.
struct Observation {
  Tracking tracking;
  std::vector<Sighting> sightings;
  // The sync whose result is in the cluster now, if one is. Its resource_version tells it from other syncs.
  std::optional<Record> synced;
  bool healthy = false;
  std::vector<std::string> remembered;  // The resource_version of each sync in the engine's own history.
};

}  // namespace belay
