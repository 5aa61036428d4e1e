// What a ReleasePolicy matches in a cluster, and which of its entries match nothing.
#pragma once

#include "agent/model/object.h"

namespace belay {

struct PolicyFault {
  enum class Reason : std::uint8_t {
    kBadName,      // No name can match it.
    kBadKind,      // It is not how the kind or its group is spelled.
    kNoRelease,    // It is well formed, and no release has such a name now.
    kUnknownKind,  // It is well formed, and the cluster does not serve it now.
  };

  Reason reason = Reason::kBadName;
  std::string field;  // Such as "spec.dataKinds[0]".
  std::string value;  // As YAML.
  std::string hint;   // What was probably meant, as YAML. It may be empty.

  // Whether only a change to the policy can mend it.
  bool IsMistake() const { return reason == Reason::kBadName || reason == Reason::kBadKind; }
};

struct PolicyReport {
  std::vector<ReleaseKey> releases;
  std::vector<GroupKind> data_kinds;  // Those of its own that the cluster serves.
  std::vector<PolicyFault> faults;

  bool HasMistake() const { return std::ranges::any_of(faults, &PolicyFault::IsMistake); }
};

std::string_view ToString(PolicyFault::Reason reason);
// One sentence, which begins with the field.
std::string ToString(const PolicyFault& fault);

}  // namespace belay
