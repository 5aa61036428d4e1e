#include "agent/decide/removed_apis.h"

namespace belay::decide {
namespace {

std::string ApiVersion(const std::string& group, const std::string& version) {
  return group.empty() ? version : group + "/" + version;
}

}  // namespace

const Resource* Successor(const GroupKind& kind, const Catalog& catalog) {
  const Resource* resource = catalog.Find(kind);
  if (resource != nullptr || kind.group != "extensions") return resource;
  // The only built-in group that was dissolved into others.
  for (const char* group : {"apps", "networking.k8s.io", "policy"}) {
    if (const Resource* moved = catalog.Find({group, kind.kind})) return moved;
  }
  return nullptr;
}

RemovedApis FindRemovedApis(std::span<const ManifestObject> objects, const Catalog& catalog) {
  RemovedApis removed;
  for (const ManifestObject& object : objects) {
    const Resource* resource = Successor(object.ref.group_kind(), catalog);
    if (resource != nullptr && resource->group == object.ref.group &&
        resource->versions.contains(object.version))
      continue;
    if (catalog.unavailable_groups.contains(object.ref.group)) {
      removed.undecided_groups.insert(object.ref.group);
    } else {
      removed.changes.push_back(
          {.ref = object.ref,
           .from = ApiVersion(object.ref.group, object.version),
           .to = resource == nullptr ? "" : ApiVersion(resource->group, resource->version)});
    }
  }
  return removed;
}

}  // namespace belay::decide
