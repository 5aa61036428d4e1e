// The kinds that an API server serves.
#pragma once

#include "agent/model/object.h"

namespace belay {

struct Resource {
  std::string group;
  std::string version;  // The preferred one of those that serve this kind.
  std::string kind;
  std::string plural;
  bool namespaced = false;
  std::set<std::string> versions;  // Every version that serves this kind.
  std::set<std::string> verbs;
  std::vector<std::string> short_names;
};

struct Catalog {
  std::map<GroupKind, Resource> resources;
  // Groups with a version whose discovery failed. A kind of theirs that is absent above may still exist.
  std::set<std::string> unavailable_groups;

  const Resource* Find(const GroupKind& kind) const { return FindOrNull(resources, kind); }

  const Resource* DefinedBy(const std::string& crd_name) const {
    for (const auto& [kind, resource] : resources) {
      if (crd_name == resource.plural + "." + resource.group) return &resource;
    }
    return nullptr;
  }

  // Drops the namespace of a cluster-scoped object.
  ObjectRef Scoped(ObjectRef ref) const {
    const Resource* resource = Find(ref.group_kind());
    if (resource != nullptr && !resource->namespaced) ref.ns.clear();
    return ref;
  }
};

}  // namespace belay
