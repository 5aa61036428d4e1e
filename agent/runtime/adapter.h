// What belay needs of a deployment engine: its objects in, Desired out. Implemented under adapters/.
#pragma once

#include <absl/status/status.h>

#include "agent/core/engine.h"
#include "agent/model/containers.h"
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

  // Has the engine try again to install Desired::successor, which it gave up on while `release` was in its
  // way.
  virtual absl::Status RetrySuccessor(const Release& /*release*/) const { return absl::OkStatus(); }

  // Fills the memory once. A failure shows in health().
  virtual void Load() = 0;
  // Keeps the memory current until the result is destroyed. `on_change` returns at once.
  [[nodiscard]] virtual std::shared_ptr<void> Follow(std::function<void()> on_change) = 0;
  virtual EngineHealth health() const = 0;
};

class Engines {
 public:
  void Add(std::unique_ptr<Adapter> adapter) { adapters_.push_back(std::move(adapter)); }

  // As in Adapter.
  Desired Cached(const Release& release) const { return Ask(&Adapter::Cached, release); }
  Desired Fresh(const Release& release) const { return Ask(&Adapter::Fresh, release); }
  absl::Status RetrySuccessor(const Release& release) const {
    absl::Status status;
    for (const auto& adapter : adapters_) status.Update(adapter->RetrySuccessor(release));
    return status;
  }
  void Load() { std::ranges::for_each(adapters_, &Adapter::Load); }
  [[nodiscard]] std::vector<std::shared_ptr<void>> Follow(const std::function<void()>& on_change) {
    return Transformed(adapters_, [&](const auto& adapter) { return adapter->Follow(on_change); });
  }
  std::vector<EngineHealth> health() const { return Transformed(adapters_, &Adapter::health); }

 private:
  Desired Ask(Desired (Adapter::*question)(const Release&) const, const Release& release) const {
    std::vector<Desired> answers;
    bool unasked = release.binding.has_value();
    for (const auto& adapter : adapters_) {
      unasked = unasked && adapter->engine() != release.binding->engine;
      Desired answer = std::invoke(question, *adapter, release);
      if (!answer.engine.empty()) answers.push_back(std::move(answer));
    }
    if (unasked)
      answers.push_back({.engine = release.binding->engine, .why = "belay was not told where it runs"});
    return core::ChooseAnswer(std::move(answers));
  }

  std::vector<std::unique_ptr<Adapter>> adapters_;
};

}  // namespace belay::runtime
