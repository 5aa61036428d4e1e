#include "agent/runtime/live_objects.h"

#include <algorithm>

#include "agent/base/status.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"

namespace belay::runtime {
namespace {

std::optional<kube::Target> FindCollection(const Catalog& catalog, const std::string& crd_name) {
  for (const auto& [kind, resource] : catalog.resources) {
    if (resource.plural + "." + resource.group == crd_name) return kube::TargetFor(resource);
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> CountInstances(const kube::Client& client, kube::DiscoveryCache& discovery,
                                  const std::string& crd_name) {
  std::optional<kube::Target> target = FindCollection(*discovery.Get(), crd_name);
  if (!target && discovery.Refresh().ok()) target = FindCollection(*discovery.Get(), crd_name);
  if (!target) return std::nullopt;
  const absl::StatusOr<std::int64_t> count = kube::Count(client, *target);
  return count.ok() ? std::optional(static_cast<int>(*count)) : std::nullopt;
}

absl::StatusOr<std::optional<core::ObjectRequest>> ReadForDelete(const kube::Client& client,
                                                                 kube::DiscoveryCache& discovery,
                                                                 const ObjectRef& ref) {
  if (discovery.Get()->Find(ref.group_kind()) == nullptr) BELAY_RETURN_IF_ERROR(discovery.Refresh());
  BELAY_ASSIGN_OR_RETURN(std::optional<LiveObject> live, kube::ReadLiveObject(client, *discovery.Get(), ref));
  if (!live) return std::nullopt;
  return core::ObjectRequest{
      .object = *std::move(live),
      .instances = IsCrd(ref) ? CountInstances(client, discovery, ref.name) : std::nullopt};
}

}  // namespace belay::runtime
