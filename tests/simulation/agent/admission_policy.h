// The admission policy of agent/admission/policy.yaml, for the simulated objects.
#pragma once

#include <optional>

#include "agent/core/admission_policy.h"
#include "tests/simulation/agent/cluster.h"

namespace belay::simulation {

// The policy's parameter, parsed.
class AdmissionPolicy {
 public:
  AdmissionPolicy() = default;
  explicit AdmissionPolicy(const core::PolicyEntries& entries);

  bool RefusesUpdate(const Secret& written) const { return guards_records_ && IsUninstall(written.status); }
  // Only Helm deletes a record without naming a propagation policy.
  bool RefusesHelmsDelete(const Secret& record) const {
    return guards_records_ && record.status == HelmStatus::kDeployed;
  }
  bool RefusesCreate(Part part) const { return IsHook(part) && named_[part]; }
  bool RefusesDelete(const Cluster& cluster, Part part) const;

 private:
  bool guards_records_ = false;
  Chart named_;
  std::optional<Time> allowed_until_;
};

}  // namespace belay::simulation
