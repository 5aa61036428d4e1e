// The adapters of one process, asked as one. Thread-safe once they have been added.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "agent/core/engine.h"
#include "agent/model/containers.h"
#include "agent/runtime/adapter.h"

namespace belay::runtime {

class Engines {
 public:
  void Add(std::unique_ptr<Adapter> adapter) { adapters_.push_back(std::move(adapter)); }

  // As in Adapter.
  Desired Cached(const Release& release) const { return Ask(&Adapter::Cached, release); }
  Desired Fresh(const Release& release) const { return Ask(&Adapter::Fresh, release); }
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
