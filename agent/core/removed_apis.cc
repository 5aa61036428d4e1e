#include "agent/core/recover.h"

namespace belay::core {
namespace {

// Where the kinds of `extensions` went: the only built-in group that was dissolved into others.
constexpr std::array kExtensionsHeirs = {"apps", "networking.k8s.io", "policy"};

// The groups that could serve `object` and whose discovery failed.
std::set<std::string> SilentGroups(const ManifestObject& object, bool has_successor, const Catalog& catalog) {
  std::set<std::string> groups = {object.ref.group};
  if (object.ref.group == "extensions" && !has_successor)
    groups.insert(kExtensionsHeirs.begin(), kExtensionsHeirs.end());
  std::erase_if(groups,
                [&](const std::string& group) { return !catalog.unavailable_groups.contains(group); });
  return groups;
}

}  // namespace

const Resource* Successor(const GroupKind& kind, const Catalog& catalog) {
  const Resource* resource = catalog.Find(kind);
  if (resource != nullptr || kind.group != "extensions") return resource;
  for (const char* group : kExtensionsHeirs) {
    if (const Resource* moved = catalog.Find({group, kind.kind})) return moved;
  }
  return nullptr;
}

RemovedApis FindRemovedApis(std::span<const ManifestObject> objects, const Catalog& catalog) {
  RemovedApis removed;
  for (const ManifestObject& object : objects) {
    const Resource* resource = Successor(object.ref.group_kind(), catalog);
    if (resource != nullptr && resource->group == object.ref.group &&
        resource->versions.contains(object.version)) {
      continue;
    }
    if (std::set<std::string> silent = SilentGroups(object, resource != nullptr, catalog); !silent.empty()) {
      removed.undecided_groups.merge(silent);
    } else {
      removed.changes.push_back(
          {.ref = object.ref,
           .to = resource == nullptr ? "" : ApiVersion(resource->group, resource->version),
           .from = ApiVersion(object.ref.group, object.version)});
    }
  }
  return removed;
}

}  // namespace belay::core
