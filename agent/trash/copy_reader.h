// Reads the objects of one release that no manifest can rebuild.
#pragma once

#include "agent/kube/discovery.h"
#include "agent/runtime/inventory.h"

namespace belay::trash {

inline constexpr const char* kNotRecordSelector = "owner!=helm";

// Claims and Secrets are always read. The release's other data is read when its revision has changed.
struct CopyScope {
  bool resources = false;           // Read that now.
  bool everything = false;          // And the instances of its CRDs.
  std::optional<ObjectRef> object;  // The same for one object.
  bool before_restore = false;      // What that replaces must be copied, even if a policy has the trash off.
};

struct CopyReading {
  core::trash_change::Copied copied;
  std::vector<Body> bodies;
  absl::Status left_out;  // Why it lacks some instances.
};

// By namespace, and then by name.
struct NamespaceLists {
  std::map<std::string, std::map<std::string, LiveObject>> secrets, claims;
};

// Whether the release has a bound claim, a CRD or a stateful resource, and the trash is on for it.
bool HasObjectsToCopy(const ReleaseSnapshot& snapshot);
std::set<std::string> NamespacesToCopy(const Release& release);

// Takes from `lists` what they have, and adds the rest. Aborted when an object changed while it was read.
absl::StatusOr<CopyReading> ReadCopies(const kube::Client& client, const Catalog& catalog,
                                       const LiveData& live, const ReleaseSnapshot& snapshot,
                                       const CopyScope& scope, NamespaceLists& lists);

}  // namespace belay::trash
