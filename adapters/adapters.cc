#include "adapters/adapters.h"

namespace belay::adapters {

absl::StatusOr<Adapters> MakeAdapters(const kube::Client&, const kube::Client&, const Options&) {
  Adapters adapters;
  return adapters;
}

}  // namespace belay::adapters
