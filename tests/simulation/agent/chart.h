// The one release that is simulated, and the objects that its charts can have.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>

#include "agent/model/object.h"

namespace belay::simulation {

enum Part : std::uint8_t {
  kOperator,  // A Deployment. It clears the finalizer of kOrder.
  kConfig,
  kStatefulSet,  // It has a claim template.
  kClaim,
  kSecondClaim,  // Another release may adopt it.
  kKeptClaim,    // The chart marks it helm.sh/resource-policy: keep.
  kCrd,
  kHookClaim,   // A pre-install and pre-upgrade hook, which Helm deletes in order to create it.
  kMigrateJob,  // A pre-upgrade hook.
  kWipeJob,     // A pre-delete hook that erases the release's data.
  kNotifyJob,   // A post-delete hook.
  // No chart has the rest.
  kOrder,  // A user's instance of kCrd.
  kFirstReplicaClaim,
  kSecondReplicaClaim,
  kVolume,  // Bound to Cluster::bound_claim.
  kPartCount,
};

inline constexpr std::array kManifestParts = {kOperator,    kConfig,    kStatefulSet, kClaim,
                                              kSecondClaim, kKeptClaim, kCrd};
// Those of a manifest whose kind is data.
inline constexpr std::array kDataParts = {kClaim, kSecondClaim, kKeptClaim, kCrd};
// Those that make a chart one with data.
inline constexpr std::array kStatefulParts = {kStatefulSet, kClaim, kSecondClaim,
                                              kKeptClaim,   kCrd,   kHookClaim};
inline constexpr std::array kReplicaClaims = {kFirstReplicaClaim, kSecondReplicaClaim};
inline constexpr std::array kHookParts = {kHookClaim, kMigrateJob, kWipeJob, kNotifyJob};
inline constexpr std::array kJobParts = {kMigrateJob, kWipeJob, kNotifyJob};

using Chart = std::bitset<kPartCount>;

inline const ReleaseKey kKey{"prod", "shop"};
// All that shows of it is its marks on what it has adopted.
inline const ReleaseKey kAdopter{"prod", "rival"};

inline bool IsInManifest(Part part) { return part <= kCrd; }
inline bool IsReplicaClaim(Part part) { return part == kFirstReplicaClaim || part == kSecondReplicaClaim; }
// By its kind.
inline bool IsData(Part part) {
  return (part >= kClaim && part <= kHookClaim) || (part > kOrder && part < kPartCount);
}
inline bool IsHook(Part part) { return part >= kHookClaim && part <= kNotifyJob; }
inline bool IsHookJob(Part part) { return IsHook(part) && part != kHookClaim; }

const ObjectRef& RefOf(Part part);
// kPartCount for any other object.
Part PartNamed(const ObjectRef& ref);
std::vector<std::string> EventsOf(Part hook);
// Such as "[ operator db ]".
std::string NamesIn(Chart chart);

}  // namespace belay::simulation
