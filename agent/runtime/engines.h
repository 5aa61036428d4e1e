// The adapters of one process, asked as one. Thread-safe once they have been added.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "agent/runtime/adapter.h"

namespace belay::runtime {

class Engines {
 public:
  void Add(std::unique_ptr<Adapter> adapter) { adapters_.push_back(std::move(adapter)); }

  // As in Adapter.
  Desired Cached(const Release& release) const { return Ask(&Adapter::Cached, release); }
  Desired Fresh(const Release& release) const { return Ask(&Adapter::Fresh, release); }
  void Load();
  [[nodiscard]] std::vector<std::shared_ptr<void>> Follow(const std::function<void()>& on_change);
  std::vector<EngineHealth> health() const;

 private:
  Desired Ask(Desired (Adapter::*question)(const Release&) const, const Release& release) const;

  std::vector<std::unique_ptr<Adapter>> adapters_;
};

}  // namespace belay::runtime
