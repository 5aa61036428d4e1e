#include "agent/runtime/claim_index.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"

namespace belay::runtime {
namespace {

ObjectRef ClaimRef(const json& claim) {
  return {"", "PersistentVolumeClaim", Text(claim, "/metadata/namespace"), Text(claim, "/metadata/name")};
}

}  // namespace

ClaimIndex::Entry::Entry(const json& claim) {
  const LiveObject live = kube::ToLiveObject(claim, {});
  std::tie(uid, mark, owners) = std::tie(live.uid, live.mark, live.owners);
}

void ClaimIndex::Replace(const std::vector<json>& claims) {
  std::map<ObjectRef, Entry> fresh;
  for (const json& claim : claims) fresh.emplace(ClaimRef(claim), claim);
  const MutexLock lock(mutex_);
  claims_ = std::move(fresh);
  listed_ = true;
}

void ClaimIndex::Put(const json& claim) {
  const MutexLock lock(mutex_);
  claims_.insert_or_assign(ClaimRef(claim), Entry(claim));
}

void ClaimIndex::Remove(const json& claim) {
  const MutexLock lock(mutex_);
  claims_.erase(ClaimRef(claim));
}

Claims ClaimIndex::Build(const kube::Client& client, const Catalog& catalog) {
  Claims result;
  std::vector<OwnerRef> unvisited;
  {
    const MutexLock lock(mutex_);
    if (listed_) result.uids.emplace();
    for (const auto& [ref, claim] : claims_) {
      if (result.uids) result.uids->emplace_hint(result.uids->end(), ref, claim.uid);
      result.namespaces.insert(ref.ns);
      if (claim.mark && claim.owners.empty()) result.marked[*claim.mark].insert(ref.ns);
      Append(unvisited, claim.owners);
    }
  }

  std::map<std::string, std::vector<OwnerRef>> visited;
  while (!unvisited.empty()) {
    OwnerRef owner = std::move(unvisited.back());
    unvisited.pop_back();
    // A claim that a Pod owns is scratch space, made to go with it.
    if (IsPod(owner.ref) || visited.contains(owner.uid)) continue;
    owner.ref = catalog.Scoped(owner.ref);
    result.owners.insert(owner.ref);

    if (const auto known = owners_by_uid_.find(owner.uid); known != owners_by_uid_.end()) {
      visited.insert(*known);
    } else if (const auto live = kube::ReadLiveObject(client, catalog, owner.ref); !live.ok()) {
      spdlog::warn("cannot read {}, which owns a claim: {}", owner.ref, Message(live.status()));
    } else if (*live) {
      visited[owner.uid] = (*live)->owners;
    }
    if (const auto* above = FindOrNull(visited, owner.uid)) Append(unvisited, *above);
  }
  owners_by_uid_ = std::move(visited);
  return result;
}

}  // namespace belay::runtime
