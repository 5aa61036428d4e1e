// The adapter of an engine that keeps one object for each release, in the guarded cluster.
#pragma once

#include <atomic>

#include "adapters/mirror.h"
#include "agent/runtime/adapter.h"

namespace belay::adapters {

// The key of Desired::memo under which `describe` leaves the object's "namespace/name".
inline constexpr const char* kObjectMemo = "object";

// What the journal has of that, for a release of `engine`.
inline std::string BoundObject(const Release& release, std::string_view engine) {
  const bool bound = release.binding && release.binding->engine == engine;
  return bound && release.binding->memo.contains(kObjectMemo) ? release.binding->memo.at(kObjectMemo) : "";
}

template <typename Item>
class InCluster final : public runtime::Adapter {
 public:
  using Describe = Desired (*)(const Release&, const Items<Item>&);

  InCluster(const kube::Client& client, std::string engine, const kube::Target& objects,
            typename Mirror<Item>::Parse parse, Describe describe)
      : engine_(std::move(engine)),
        place_(objects.plural + "." + objects.group),
        objects_(client, objects, parse),
        describe_(describe) {}

  std::string_view engine() const override { return engine_; }

  Desired Cached(const Release& release) const override { return Answer(release, objects_.Cached()); }

  Desired Fresh(const Release& release) const override {
    const Desired cached = Cached(release);
    if (release.tracking || (following_ && cached.engine.empty())) return {};
    // Its own object settles most cases, and the whole list can be megabytes.
    if (const std::string own = BoundObject(release, engine_); !own.empty() && !cached.uninstalls_first) {
      Desired desired = Answer(release, objects_.Fresh(own.substr(own.find('/') + 1)));
      if (desired.intent == Intent::kWanted) return desired;
    }
    return Answer(release, objects_.Fresh());
  }

  void Load() override { objects_.Load(); }

  std::shared_ptr<void> Follow(std::function<void()> on_change) override {
    following_ = true;
    return objects_.Follow(on_change);
  }

  runtime::EngineHealth health() const override {
    const absl::Status status = objects_.Cached().status();
    // A server says Forbidden even of a kind that it does not have, and most people may not list these.
    if (absl::IsNotFound(status) || (absl::IsPermissionDenied(status) && !following_)) return {engine_};
    return {engine_, place_, Message(status)};
  }

 private:
  Desired Answer(const Release& release, const View<Item>& view) const {
    if (release.tracking) return {};
    if (view.ok()) return describe_(release, **view);
    if (BoundObject(release, engine_).empty()) return {};
    return {.engine = engine_, .why = Message(view.status())};
  }

  const std::string engine_;
  const std::string place_;
  Mirror<Item> objects_;
  const Describe describe_;
  std::atomic<bool> following_ = false;
};

}  // namespace belay::adapters
