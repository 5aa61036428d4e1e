#include "agent/model/event.h"

namespace belay {

std::string WhyOf(const Event& event) {
  if (event.kind != event_kind::kRefusal || !event.why.starts_with("belay ")) return event.why;
  const std::string heading = event.what + ": ";
  const std::size_t at = event.why.find(heading);
  return at == std::string::npos ? event.why : event.why.substr(at + heading.size());
}

}  // namespace belay
