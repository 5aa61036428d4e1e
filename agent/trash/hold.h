// The admission policy that keeps a marked volume from being released. It has no owner, so that neither
// break-glass nor the removal of belay's chart takes it along.
#pragma once

#include "agent/kube/client.h"

namespace belay::trash {

inline const kube::Target kHoldPolicy{"admissionregistration.k8s.io", "v1", "validatingadmissionpolicies", "",
                                      "belay-trash"};
inline const kube::Target kHoldBinding{"admissionregistration.k8s.io", "v1",
                                       "validatingadmissionpolicybindings", "", "belay-trash"};

enum class HoldScope : std::uint8_t { kNone, kMarked, kUnjudged };

absl::StatusOr<HoldScope> ReadHold(const kube::Client& client);
// kNone removes it, and Kubernetes then erases whatever it alone kept.
absl::Status WriteHold(const kube::Client& client, HoldScope scope);
// Whether it refuses a dry-run request.
absl::StatusOr<bool> ProbeHold(const kube::Client& client);

}  // namespace belay::trash
