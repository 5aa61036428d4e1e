// The Secret that is the admission policy's parameter, and its edits when no agent is there to make them.
//
// Format 1 had a data key for each entry, SUBJECT_NAMESPACE_NAME. Those keys matter for as long as the policy
// that reads them is in force.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/core/policy_parameter.h"
#include "agent/kube/client.h"
#include "agent/model/policy.h"

namespace belay::admission {

using Format1Keys = std::set<std::string>;

json ParameterSecret(const core::PolicyParameter& parameter, const Format1Keys& keys,
                     const json& owner_references);
// As many of the Secret's as etcd can store beside a full parameter, with an equal share for each namespace.
Format1Keys Format1KeysToKeep(const json& secret);

// What the parameter says of one release.
struct ReleaseEntries {
  std::vector<core::PolicyEntry> entries;
  Format1Keys keys;

  bool empty() const { return entries.empty() && keys.empty(); }
};

// Empty when the parameter cannot be read.
ReleaseEntries ReadEntries(const kube::Client& client, const ReleaseKey& key);

// These return once the admission policy has taken the change up, and do nothing when there is none.
// `objects` are those that the permit names.
absl::Status LiftPolicy(const kube::Client& client, const Permit& permit,
                        const std::vector<LiveObject>& objects);
absl::Status RestoreEntries(const kube::Client& client, const ReleaseKey& key, const ReleaseEntries& saved);

}  // namespace belay::admission
