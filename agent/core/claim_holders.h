// Follows the claims of one namespace to the objects that hold them.
#pragma once

#include "agent/model/live_data.h"

namespace belay::core {

// The owners of claims and StatefulSets, and their owners in turn, by UID.
using Owners = std::map<std::string, LiveObject>;

// Fills in the holders and marks that follow from `data.claims`.
void TraceClaims(const std::string& ns, const std::map<std::string, StatefulSet>& stateful_sets,
                 const Owners& owners, NamespaceData& data);

// A claim that a Pod owns is scratch space, or a replica's that is being scaled away.
bool GoesWithPod(const Claim& claim);

// The claims that have a StatefulSet's names for one of its templates, each with its replica's ordinal.
std::map<std::string, int> ClaimsOfTemplate(const ClaimsByName& claims, const std::string& claim_template,
                                            const std::string& stateful_set);

}  // namespace belay::core
