// What belay needs of a deployment engine: its objects in, Desired out. Implemented under adapters/.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "agent/model/desired.h"
#include "agent/model/release.h"

namespace belay::runtime {

struct EngineHealth {
  std::string engine;
  std::string place;  // Where its objects are read, in words. Empty when the cluster does not use it.
  std::string fault;  // Why they cannot be read.
};

// Thread-safe. Both answers have an empty `engine` for a release that is not this engine's, and the intent
// kUnknown, with the reason, for one that is while the engine cannot be read.
class Adapter {
 public:
  virtual ~Adapter() = default;

  // As in Desired::engine. Several adapters may share it.
  virtual std::string_view engine() const = 0;

  // From memory. It is asked for every admission request, so it must be quick.
  virtual Desired Cached(const Release& release) const = 0;
  // From the engine's API server, read during the call. Only this answer can be consent.
  virtual Desired Fresh(const Release& release) const = 0;

  // Fills the memory once. A failure shows in health().
  virtual void Load() = 0;
  // Keeps the memory current until the result is destroyed. `on_change` returns at once.
  [[nodiscard]] virtual std::shared_ptr<void> Follow(std::function<void()> on_change) = 0;
  virtual EngineHealth health() const = 0;
};

}  // namespace belay::runtime
