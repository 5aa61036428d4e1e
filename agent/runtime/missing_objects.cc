#include "agent/runtime/missing_objects.h"

#include "agent/base/json.h"
#include "agent/kube/list.h"

namespace belay::runtime {
namespace {

// Hashed, since a cluster can have a great many. A collision hides one missing object.
using Names = std::vector<std::size_t>;

std::size_t HashOf(const std::string& ns, const std::string& name) {
  return std::hash<std::string>()(ns + "/" + name);
}

absl::StatusOr<Names> ListNames(const kube::Client& client, const Resource& resource, const std::string& ns) {
  Names names;
  const auto note = [&](std::string_view text) {
    const json object = ParseJson(text).value_or(json());
    if (Text(object, "/metadata/deletionTimestamp").empty())
      names.push_back(HashOf(Text(object, "/metadata/namespace"), Text(object, "/metadata/name")));
  };
  // Helm's records are most of a cluster's Secrets, and have this type.
  const bool secrets = resource.group.empty() && resource.kind == "Secret";
  const kube::ListOptions options{.field_selector = secrets ? "type!=helm.sh/release.v1" : "",
                                  .metadata_only = true};
  if (const auto listed = kube::List(client, kube::TargetFor(resource, {.ns = ns}), options, note);
      !listed.ok())
    return listed.status();
  std::ranges::sort(names);
  return names;
}

}  // namespace

absl::Status FindMissingObjects(const kube::Client& client, const Catalog& catalog, Inventory& inventory,
                                const std::string& ns) {
  std::map<GroupKind, absl::StatusOr<Names>> lists;
  const auto is_absent = [&](const ObjectRef& listed) {
    const Resource* resource = catalog.Find(listed.group_kind());
    if (resource == nullptr) return !catalog.unavailable_groups.contains(listed.group);
    const ObjectRef ref = catalog.Scoped(listed);
    if (IsJobOrPod(ref) || (!ns.empty() && !ref.ns.empty() && ref.ns != ns)) return false;
    const auto [list, is_new] = lists.try_emplace(ref.group_kind());
    if (is_new) list->second = ListNames(client, *resource, ns);
    return list->second.ok() && !std::ranges::binary_search(*list->second, HashOf(ref.ns, ref.name));
  };
  // Taken before any list, so that no list is older than a record.
  for (const auto all = inventory.AllKnown(); const auto& release : *all) {
    if (release->tracking || release->Status() != HelmStatus::kDeployed ||
        (!ns.empty() && release->key.ns != ns))
      continue;
    const Record& record = release->Newest()->record;
    core::input::ObjectsListed listed{record.resource_version};
    for (const ManifestObject& object : record.contents.objects) {
      if (is_absent(object.ref)) listed.absent.push_back(object.ref);
    }
    if (!listed.absent.empty() || !release->ledger.missing.empty())
      inventory.Post(release->key, std::move(listed));
  }
  absl::Status status;
  for (const auto& [kind, list] : lists) status.Update(list.status());
  return status;
}

}  // namespace belay::runtime
