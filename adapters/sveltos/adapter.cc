#include "adapters/sveltos/adapter.h"

#include "adapters/sveltos/resources.h"

namespace belay::adapters::sveltos {
namespace {

// It also keeps the mirrors current for the tracker.
class Charts final : public runtime::Adapter {
 public:
  Charts(std::shared_ptr<Mirrors> mirrors, std::string server)
      : all_(std::move(mirrors)), server_(std::move(server)) {}

  std::string_view engine() const override { return kEngine; }

  Desired Cached(const Release& release) const override {
    return release.tracking ? Desired() : all_->Answer(release, all_->Cached());
  }
  Desired Fresh(const Release& release) const override {
    return release.tracking ? Desired() : all_->Answer(release, all_->Fresh());
  }

  void Load() override {
    all_->summaries.Load();
    if (!all_->summaries.Cached().ok()) return;
    all_->clusters.Load();
    all_->cluster_profiles.Load();
    all_->profiles.Load();
  }

  std::shared_ptr<void> Follow(std::function<void()> on_change) override {
    return std::make_shared<std::vector<std::shared_ptr<void>>>(
        std::vector{all_->summaries.Follow(on_change), all_->clusters.Follow(on_change),
                    all_->cluster_profiles.Follow(on_change), all_->profiles.Follow(on_change)});
  }

  runtime::EngineHealth health() const override {
    const Views views = all_->Cached();
    const bool lost = views.status().ok() && (*views.clusters)->empty();
    return {kEngine, fmt::format("{} of {}", all_->id, server_),
            lost ? "there is no " + ToString(all_->id) : Message(views.status())};
  }

 private:
  const std::shared_ptr<Mirrors> all_;
  const std::string server_;
};

}  // namespace

std::vector<std::unique_ptr<runtime::Adapter>> MakeAdapters(const kube::Client& management,
                                                            const kube::Client& guarded, ClusterId id) {
  const auto mirrors = std::make_shared<Mirrors>(management, std::move(id));
  std::vector<std::unique_ptr<runtime::Adapter>> adapters;
  adapters.push_back(std::make_unique<Charts>(mirrors, management.server()));
  adapters.push_back(MakeTracker(mirrors, guarded));
  return adapters;
}

}  // namespace belay::adapters::sveltos
