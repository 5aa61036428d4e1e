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
  kClaim,
  kSecondClaim,
  kKeptClaim,  // Marked helm.sh/resource-policy: keep.
  kCrd,
  kMigrateJob,  // A pre-upgrade hook.
  kWipeJob,     // A pre-delete hook that erases the release's data.
  kNotifyJob,   // A post-delete hook.
  kOrder,       // A user's instance of kCrd. No chart has it.
  kPartCount,
};

inline constexpr std::array kManifestParts = {kOperator, kConfig, kClaim, kSecondClaim, kKeptClaim, kCrd};
inline constexpr std::array kDataParts = {kClaim, kSecondClaim, kKeptClaim, kCrd};
inline constexpr std::array kHookParts = {kMigrateJob, kWipeJob, kNotifyJob};

using Chart = std::bitset<kPartCount>;

inline const ReleaseKey kKey{"prod", "shop"};

inline bool IsData(Part part) { return part >= kClaim && part <= kCrd; }
inline bool IsHook(Part part) { return part >= kMigrateJob && part <= kNotifyJob; }

const ObjectRef& RefOf(Part part);
// kPartCount for any other object.
Part PartNamed(const ObjectRef& ref);
const char* EventOf(Part hook);
// Such as "[ operator db ]".
std::string NamesIn(Chart chart);

}  // namespace belay::simulation
