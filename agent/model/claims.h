// What the cluster's live PersistentVolumeClaims show.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "agent/model/object.h"

namespace belay {

struct Claims {
  std::set<std::string> namespaces;                    // Those that hold any claim.
  std::map<ReleaseKey, std::set<std::string>> marked;  // The namespaces of each release's marked claims.
  std::set<ObjectRef> owners;  // Direct or not: deleting one of them takes a claim with it.
  std::optional<std::map<ObjectRef, std::string>> uids;  // Of every claim. Unset until they have been listed.

  bool operator==(const Claims&) const = default;
};

}  // namespace belay
