#include "agent/runtime/claim_index.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"

namespace belay::runtime {
namespace {

LiveObject ToClaim(const nlohmann::json& claim) {
  return kube::ToLiveObject(claim, {"", "PersistentVolumeClaim"});
}

}  // namespace

void ClaimIndex::Replace(const std::vector<nlohmann::json>& claims) {
  std::map<ObjectRef, Entry> fresh;
  for (const nlohmann::json& item : claims) {
    LiveObject claim = ToClaim(item);
    fresh[claim.ref] = {std::move(claim.uid), std::move(claim.mark), std::move(claim.owners)};
  }
  const MutexLock lock(mutex_);
  claims_ = std::move(fresh);
  listed_ = true;
}

void ClaimIndex::Put(const nlohmann::json& claim) {
  LiveObject live = ToClaim(claim);
  const MutexLock lock(mutex_);
  claims_[live.ref] = {std::move(live.uid), std::move(live.mark), std::move(live.owners)};
}

void ClaimIndex::Remove(const nlohmann::json& claim) {
  const MutexLock lock(mutex_);
  claims_.erase(ToClaim(claim).ref);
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
