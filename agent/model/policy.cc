#include "agent/model/policy.h"

namespace belay {

std::string_view ToString(PermitState state) {
  constexpr std::array<std::string_view, 7> kNames = {"Pending", "Active",  "NoRelease", "OtherInstall",
                                                      "Used",    "Expired", "Revoked"};
  return kNames.at(static_cast<std::size_t>(state));
}

std::string Explain(const Permit& permit, PermitState state) {
  const std::string copy =
      permit.is_copy ? " It repeats an earlier permit; to permit anew, write one with another name." : "";
  switch (state) {
    case PermitState::kPending:
      return "No agent has taken it up yet.";
    case PermitState::kActive:
      return fmt::format("It allows {} release {}.{}",
                         permit.objects.empty() ? "one uninstall of" : "the deletion of the named objects of",
                         permit.release,
                         permit.expires < permit.asked_until ? " A ReleasePolicy ends it early." : "");
    case PermitState::kNoRelease:
      if (permit.misplaced) return "It matches no release: spec.namespace counts only in belay-system.";
      if (permit.names_nothing)
        return "It allows nothing: spec.objects has no entries. For the whole release, create another "
               "without that key.";
      return fmt::format("It matches no release: {} is not installed. It will not cover a later install.{}",
                         permit.release, copy);
    case PermitState::kOtherInstall:
      return fmt::format("It was made before the present install of {}, and does not cover it.{}",
                         permit.release, copy);
    case PermitState::kUsed:
      return "It has been used, and starts no other removal." + copy;
    case PermitState::kExpired:
      return permit.expires < permit.asked_until ? "It has expired, early because of a ReleasePolicy." + copy
                                                 : "It has expired.";
    case PermitState::kRevoked:
      return fmt::format("It was revoked{}.{}", permit.revoked_by.empty() ? "" : " by " + permit.revoked_by,
                         copy);
  }
  return "";
}

}  // namespace belay
