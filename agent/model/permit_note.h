// What the journal remembers of a DeletePermit. It outlasts the object, which a chart or Git can create
// again.
#pragma once

#include "agent/model/common.h"

namespace belay {

struct PermitNote {
  std::string name;
  std::string uid;
  std::string digest;   // As in Permit.
  std::string install;  // Likewise.
  Time created{};
  Time expires{};               // As written, whatever a policy allows.
  std::optional<Time> expired;  // When it ran out, once that is journaled.
  bool in_chart = false;
  bool spent = false;
  bool revoked = false;
  bool deleted = false;

  bool HasEnded() const { return expired || spent || revoked || deleted; }
  bool operator==(const PermitNote&) const = default;
};

}  // namespace belay
