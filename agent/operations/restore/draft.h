// All that a restore is to put into the cluster, from the journal. It says nothing of what is there already.
#pragma once

#include "agent/core/restore.h"
#include "agent/core/volumes.h"
#include "agent/operations/apply/content.h"

namespace belay::operations::restore {

// An object, from its copy if there is one, and otherwise from the revision.
struct Piece {
  ObjectRef ref;
  json object;
  std::optional<Copy> copy;
  json listed;            // As the revision has it, with Helm's marks. Null for a hook, or when it does not.
  json base;              // As the revision that is deployed now has it, if that is another and differs.
  bool replaces = false;  // It is a Secret that takes the place of one with other data.
};

// A claim, and the volume in the trash that it is to have.
struct Rebinding {
  core::TrashItem item;
  Piece claim;
  json volume;  // Set when the PersistentVolume must be made again, under the name that `claim` has for it.

  std::string volume_name() const { return Text(claim.object, "/spec/volumeName"); }
};

struct Draft {
  ReleaseKey key;
  ReleaseKey mark;  // As in Release::mark, for the revision that comes back.
  Restore restore;
  bool resumed = false;
  std::map<std::string, std::string> namespace_uids;  // Those that the data is from. Empty when not known.

  // In the order in which they are made.
  std::vector<Piece> namespaces;
  std::vector<Piece> crds;
  std::vector<Piece> secrets;
  std::vector<Rebinding> rebindings;
  std::vector<Piece> other_claims;     // Of a restore that goes on. It may have made them already.
  std::vector<Sighting> owned_claims;  // Those in scope that are still there, and have owners.
  std::vector<Piece> objects;
  std::vector<Piece> resources;   // Of custom kinds, whose operator must be there to admit them.
  std::vector<Piece> bystanders;  // Its Secrets that are out of scope. The plan says when one differs.

  std::optional<Content> target;
  int new_revision = 0;        // The record that it writes for `target`, or 0 when Helm's stay as they are.
  std::optional<Record> lock;  // That record, if an earlier restore has written it as pending.
  std::set<std::string> pending;  // The UIDs of records that were left pending long ago.
  std::vector<Revision> history;  // The records that it writes beside that.
  std::string field_manager;      // Under which Helm writes the release's objects.
  std::vector<std::string> warnings;
};

inline std::string ComesBackEmpty(const ObjectRef& claim) {
  return fmt::format("{} has no volume in the trash, and comes back empty.", claim);
}

// `items` are the release's volumes in the trash. A refusal when the release is in no state for a restore.
absl::StatusOr<Draft> MakeDraft(const Context& context, const Release& release, const core::Loss& loss,
                                const std::vector<core::TrashItem>& items);

}  // namespace belay::operations::restore
