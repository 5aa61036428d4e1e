#include "agent/operations/apply/scaling.h"

#include "agent/core/claim_holders.h"

namespace belay::operations {

std::vector<ObjectRef> ClaimsScaledAway(const Listings& stateful_set, bool exists,
                                        const NamespaceData& place) {
  const json& target = *stateful_set.target;
  const auto sets_replicas = [](const json* object) {
    return object != nullptr && !At(*object, "/spec/replicas").is_null();
  };
  // A field that Helm removes, or never sets, has its default of 1.
  const bool scales = sets_replicas(&target) || sets_replicas(stateful_set.base) || !exists;
  std::vector<ObjectRef> claims;
  if (!scales || Text(target, "/spec/persistentVolumeClaimRetentionPolicy/whenScaled") != "Delete")
    return claims;
  const auto first = Number(target, "/spec/ordinals/start");
  const auto replicas = Number(target, "/spec/replicas", 1);
  for (const json& each : At(target, "/spec/volumeClaimTemplates")) {
    for (const auto& [name, ordinal] :
         core::ClaimsOfTemplate(place.claims, Text(each, "/metadata/name"), stateful_set.ref.name)) {
      if (ordinal < first || ordinal - first >= replicas)
        claims.push_back(ClaimRef(stateful_set.ref.ns, name));
    }
  }
  return claims;
}

}  // namespace belay::operations
