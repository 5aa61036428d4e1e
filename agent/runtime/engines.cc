#include "agent/runtime/engines.h"

#include "agent/core/engine.h"

namespace belay::runtime {

void Engines::Load() {
  for (const auto& adapter : adapters_) adapter->Load();
}

std::vector<std::shared_ptr<void>> Engines::Follow(const std::function<void()>& on_change) {
  std::vector<std::shared_ptr<void>> watches;
  watches.reserve(adapters_.size());
  for (const auto& adapter : adapters_) watches.push_back(adapter->Follow(on_change));
  return watches;
}

std::vector<EngineHealth> Engines::health() const {
  std::vector<EngineHealth> all;
  all.reserve(adapters_.size());
  for (const auto& adapter : adapters_) all.push_back(adapter->health());
  return all;
}

Desired Engines::Ask(Desired (Adapter::*question)(const Release&) const, const Release& release) const {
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

}  // namespace belay::runtime
