#include "agent/model/policy_report.h"

namespace belay {

std::string_view ToString(PolicyFault::Reason reason) {
  constexpr std::array<std::string_view, 4> kNames = {"InvalidName", "InvalidKind", "NoRelease",
                                                      "UnknownKind"};
  return kNames.at(static_cast<std::size_t>(reason));
}

std::string ToString(const PolicyFault& fault) {
  constexpr std::array<std::string_view, 4> kTexts = {
      "can never match a name", "is unknown as it is written, and matches nothing", "matches no release now",
      "is unknown: this cluster does not serve it now"};
  return fmt::format("{}: {} {}{}", fault.field, fault.value,
                     kTexts.at(static_cast<std::size_t>(fault.reason)),
                     fault.hint.empty() ? "" : fmt::format(". Did you mean {}?", fault.hint));
}

}  // namespace belay
